//! How a set of figures is spread.

use serde::Serialize;

/// All `None` when there are no figures. Percentiles are nearest rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Spread {
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub max: Option<f64>,
    pub stddev: Option<f64>,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Self {
        if values.is_empty() {
            return Self::default();
        }
        values.sort_unstable_by(f64::total_cmp);
        let count = values.len();
        let mean = values.iter().sum::<f64>() / count as f64;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count as f64;
        let rank = |per_mille: usize| Some(values[(count * per_mille).div_ceil(1000).max(1) - 1]);
        Self {
            min: rank(0),
            mean: Some(mean),
            p50: rank(500),
            p99: rank(990),
            p999: rank(999),
            max: rank(1000),
            stddev: Some(variance.sqrt()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_rank() {
        let spread = Spread::of((1..=200).rev().map(f64::from).collect());
        assert_eq!([spread.min, spread.p50, spread.p99, spread.p999], [1.0, 100.0, 198.0, 200.0].map(Some));
        assert_eq!(spread.mean, Some(100.5));
        assert_eq!(Spread::of(Vec::new()).max, None);
    }
}
