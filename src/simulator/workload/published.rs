//! Flow sizes that operators have published: bytes, and the percentage of flows up to that size.

use super::SizeDistribution;

type Points = &'static [(u32, f64)];

/// Microsoft's search cluster, from the DCTCP paper, as HPCC's authors tabulated it.
#[rustfmt::skip]
const WEB_SEARCH: Points = &[
    (0, 0.0), (10000, 15.0), (20000, 20.0), (30000, 30.0), (50000, 40.0), (80000, 53.0), (200000, 60.0),
    (1000000, 70.0), (2000000, 80.0), (5000000, 90.0), (10000000, 97.0), (30000000, 100.0),
];

/// Facebook's Hadoop cluster, as HPCC's authors tabulated it.
#[rustfmt::skip]
const HADOOP: Points = &[
    (0, 0.0), (100, 1.0), (200, 2.0), (300, 5.0), (350, 15.0), (400, 20.0), (500, 30.0), (600, 40.0),
    (700, 50.0), (1000, 60.0), (2000, 67.0), (7000, 70.0), (30000, 72.0), (50000, 82.0), (80000, 87.0),
    (120000, 90.0), (300000, 95.0), (1000000, 97.5), (2000000, 99.0), (10000000, 100.0),
];

/// Alibaba's storage system in 2019, published with HPCC.
#[rustfmt::skip]
const STORAGE: Points = &[
    (0, 0.0), (4000, 22.93), (8000, 69.21), (16000, 80.61), (32000, 90.47), (64000, 93.53),
    (128000, 96.77), (256000, 97.53), (2000000, 100.0),
];

/// Google's RPCs in 2008: 36 of the 120 points that ConWeave's authors tabulated.
#[rustfmt::skip]
const RPC: Points = &[
    (0, 0.0), (36, 10.8913), (77, 22.0705), (110, 31.8856), (158, 40.6446), (268, 52.3994), (313, 60.2272),
    (402, 70.6643), (573, 80.1695), (717, 82.9652), (896, 85.2017), (1271, 88.0957), (1755, 90.1252),
    (2286, 91.4298), (3171, 92.7344), (5521, 95.0105), (7054, 95.9574), (10663, 97.3756), (14292, 98.1711),
    (16699, 98.4909), (25170, 98.8679), (33250, 99.0485), (47600, 99.218), (95133, 99.5666),
    (140605, 99.7308), (184125, 99.7892), (292759, 99.8672), (362969, 99.9034), (529425, 99.9503),
    (662487, 99.9607), (922664, 99.9723), (1240351, 99.9798), (1960314, 99.9879), (4883570, 99.9962),
    (10668901, 99.9992), (15158197, 100.0),
];

/// Alibaba's Solar block storage in 2022, as ConWeave's authors tabulated it.
#[rustfmt::skip]
const SOLAR: Points = &[
    (0, 0.0), (4095, 0.001), (4096, 30.0), (16383, 35.0), (16384, 50.0), (65535, 60.0), (65536, 95.0),
    (262144, 100.0),
];

const ALL: [(&str, Points); 5] = [
    ("web-search", WEB_SEARCH),
    ("hadoop", HADOOP),
    ("storage", STORAGE),
    ("rpc", RPC),
    ("solar", SOLAR),
];

impl SizeDistribution {
    pub fn names() -> [&'static str; 5] {
        ALL.map(|(name, _)| name)
    }

    /// Case, spaces, dashes and underscores do not matter.
    pub fn named(name: &str) -> Option<Self> {
        let plain = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        let (_, points) = ALL.iter().find(|(known, _)| plain(known) == plain(name))?;
        Self::new(
            points
                .iter()
                .map(|&(bytes, share)| (bytes.into(), share))
                .collect(),
        )
        .ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_are_those_of_the_published_tables() {
        let published = [
            ("Web Search", 1_711_250.0, 1e-5),
            ("hadoop", 120_421.0, 1e-5),
            ("storage", 40_870.0, 1e-5),
            ("RPC", 2_968.0, 0.01),
            ("solar", 39_424.0, 1e-4),
        ];
        for (name, mean, share) in published {
            let ours = SizeDistribution::named(name).unwrap().mean();
            assert!((ours / mean - 1.0).abs() < share, "{name}: {ours}");
        }
    }
}
