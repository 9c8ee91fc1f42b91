//! Percentiles and confidence intervals.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The statistics of a set of values. All are `None` if the set is empty. Percentiles are nearest rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Statistics {
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub max: Option<f64>,
    pub stddev: Option<f64>,
}

impl Statistics {
    pub fn of(mut values: Vec<f64>) -> Self {
        if values.is_empty() {
            return Self::default();
        }
        values.sort_unstable_by(f64::total_cmp);
        let count = values.len();
        let mean = values.iter().sum::<f64>() / count as f64;
        let variance = values
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>()
            / count as f64;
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

/// The statistics of a figure over the flows whose sizes lie between two powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct SizeClass {
    pub from_bytes: u64,
    pub to_bytes: u64,
    pub mean_bytes: f64,
    pub flows: usize,
    #[serde(flatten)]
    pub statistics: Statistics,
}

impl Statistics {
    /// Takes each flow's size and figure, and gives the classes that have any flow, smallest first.
    pub fn by_size(flows: impl Iterator<Item = (u64, f64)>) -> Vec<SizeClass> {
        let mut classes = BTreeMap::<u32, (f64, Vec<f64>)>::new();
        for (size, value) in flows {
            let (bytes, values) = classes.entry(size.max(1).ilog2()).or_default();
            *bytes += size.max(1) as f64;
            values.push(value);
        }
        let class = |(bits, (bytes, values)): (u32, (f64, Vec<f64>))| SizeClass {
            from_bytes: 1 << bits,
            to_bytes: u64::MAX >> (63 - bits),
            mean_bytes: bytes / values.len() as f64,
            flows: values.len(),
            statistics: Self::of(values),
        };
        classes.into_iter().map(class).collect()
    }
}

/// A mean over independent runs, with its confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct ConfidenceInterval {
    pub mean: f64,
    /// Half the width of the 95% confidence interval. One run gives none.
    pub ci95: Option<f64>,
}

impl ConfidenceInterval {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn of(values: &[f64]) -> Option<Self> {
        let (first, count) = (*values.first()?, values.len() as f64);
        // Summing differences from the first value makes equal values give exactly that mean, and an interval of zero.
        let mean = first + values.iter().map(|value| value - first).sum::<f64>() / count;
        let squares = values
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>();
        let ci95 = (count > 1.0)
            .then(|| student_95(values.len() - 1) * (squares / (count - 1.0) / count).sqrt());
        Some(Self { mean, ci95 })
    }
}

/// The two-sided 95% point of Student's t with this many degrees of freedom.
fn student_95(freedom: usize) -> f64 {
    StudentsT::new(0.0, 1.0, freedom as f64)
        .expect("there is at least one degree of freedom")
        .inverse_cdf(0.975)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_follow_students_table() {
        for (freedom, tabulated) in [
            (1, 12.706),
            (4, 2.776),
            (7, 2.365),
            (10, 2.228),
            (30, 2.042),
            (120, 1.980),
            (99_999, 1.960),
        ] {
            assert!((student_95(freedom) - tabulated).abs() < 1e-3, "{freedom}");
        }
        let interval = ConfidenceInterval::of(&[1.0, 2.0, 3.0, 4.0, 5.0]).unwrap();
        assert!(interval.mean == 3.0 && (interval.ci95.unwrap() - 1.963).abs() < 1e-3);
        assert_eq!(
            (
                ConfidenceInterval::of(&[7.0]).unwrap().ci95,
                ConfidenceInterval::of(&[])
            ),
            (None, None)
        );
    }

    #[test]
    fn percentiles_are_nearest_rank() {
        let statistics = Statistics::of((1..=200).rev().map(f64::from).collect());
        assert_eq!(
            [
                statistics.min,
                statistics.p50,
                statistics.p99,
                statistics.p999
            ],
            [1.0, 100.0, 198.0, 200.0].map(Some)
        );
        assert_eq!(statistics.mean, Some(100.5));
        assert_eq!(Statistics::of(Vec::new()).max, None);
    }
}
