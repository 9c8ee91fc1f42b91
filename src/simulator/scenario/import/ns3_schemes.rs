//! `import ns3`: the peer's congestion controllers and load balancers, and their parameters.

use super::draft::Draft;
use crate::shared::error::Result;
use crate::shared::units::{Rate, Span};
use crate::simulator::formats::ns3::Config;
use crate::simulator::scenario::fabric::{CongestionControl, LoadBalancing};

/// Each mode's number, its name, and ours if we have it.
type Modes<T> = &'static [(u32, &'static str, Option<T>)];

const CONTROLLERS: Modes<CongestionControl> = &[
    (1, "DCQCN", Some(CongestionControl::Dcqcn)),
    (3, "HPCC", Some(CongestionControl::Hpcc)),
    (7, "TIMELY", Some(CongestionControl::Timely)),
    (8, "DCTCP", Some(CongestionControl::Dctcp)),
    (10, "HPCC-PINT", None),
    // ASTRA-sim's config gives a mode that has no handler, so its senders never slow down.
    (12, "no congestion control", Some(CongestionControl::None)),
];
const BEST_ONLY_MODE: u32 = 10;
const UNSHARED_MODE: u32 = 21;
const BALANCERS: Modes<LoadBalancing> = &[
    (0, "ECMP", Some(LoadBalancing::Ecmp)),
    (2, "DRILL", Some(LoadBalancing::Drill)),
    (3, "CONGA", Some(LoadBalancing::Conga)),
    (6, "LetFlow", Some(LoadBalancing::Flowlet)),
    (9, "ConWeave", Some(LoadBalancing::Conweave)),
    (
        BEST_ONLY_MODE,
        "CAVER with the best path only",
        Some(LoadBalancing::Caver),
    ),
    (12, "HULA", Some(LoadBalancing::Hula)),
    (20, "CAVER", Some(LoadBalancing::Caver)),
    (
        UNSHARED_MODE,
        "CAVER without sharing",
        Some(LoadBalancing::Caver),
    ),
];

/// What `CC_MODE 3` stands for. ns3-datacenter's programs choose it on their command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Mode3 {
    Hpcc,
    Powertcp,
    ThetaPowertcp,
}

#[derive(Clone, Copy)]
pub(super) struct Schemes {
    pub control: CongestionControl,
    mode_3: Mode3,
    pub balancing: LoadBalancing,
}

fn mode<T: Copy>(config: &Config<'_>, key: &str, modes: Modes<T>) -> Result<T> {
    let number = config.get(key)?.unwrap_or(modes[0].0);
    let found = modes.iter().find(|mode| mode.0 == number);
    found.and_then(|mode| mode.2).ok_or_else(|| {
        let name = found.map_or("an unknown scheme", |mode| mode.1);
        let ours = modes
            .iter()
            .filter(|mode| mode.2.is_some())
            .map(|(number, name, _)| format!("{number} ({name})"));
        let remedy = format!("give {}", ours.collect::<Vec<_>>().join(", "));
        config.error(
            key,
            format!("{key} asks for {name}, which rdmalab does not have"),
            remedy,
        )
    })
}

pub(super) fn micros(config: &Config<'_>, key: &str, default: f64) -> Result<Span> {
    Ok(Span::from_seconds(
        config.get(key)?.unwrap_or(default) / 1e6,
    ))
}

/// Writes the keys of DCQCN that every dialect of ns-3 names alike.
pub(super) fn write_dcqcn_recovery(draft: &mut Draft, config: &Config<'_>) -> Result<()> {
    let alpha_interval = micros(config, "ALPHA_RESUME_INTERVAL", 55.0)?;
    let steps = config.get::<u32>("FAST_RECOVERY_TIMES")?.unwrap_or(5);
    let clamps = config.flag("CLAMP_TARGET_RATE")?.unwrap_or(false);
    draft
        .key("alpha_interval", alpha_interval)
        .key("increase_interval", micros(config, "RP_TIMER", 1500.0)?)
        .key("fast_recovery_steps", steps)
        .key("clamp_target", clamps);
    Ok(())
}

fn write_common_rtt(draft: &mut Draft, config: &Config<'_>, longest: Option<Span>) -> Result<()> {
    if config.flag("GLOBAL_T")?.unwrap_or(true)
        && let Some(round_trip) = longest
    {
        draft.key("min_rtt", round_trip);
    }
    Ok(())
}

fn write_caver(draft: &mut Draft, config: &Config<'_>) -> Result<()> {
    draft.table("fabric.caver");
    let mode = config.get("LB_MODE")?;
    if mode == Some(BEST_ONLY_MODE) {
        // This mode reads none of the keys of CAVER, and has these values compiled in.
        draft
            .key("variant", "best-only")
            .key("period", Span::micros(50))
            .key("decay", 0.2)
            .key("flow_timeout", Span::millis(2));
        return Ok(());
    }
    if mode == Some(UNSHARED_MODE) {
        draft.key("variant", "unshared");
    } else {
        draft.key("retests_paths", false);
    }
    let threshold = config.get("CAVER_CE_THRESHOLD")?.unwrap_or(1.5);
    let slots: u32 = config.get("CAVER_PATHCHOICE_NUM")?.unwrap_or(4);
    draft
        .key("period", micros(config, "CAVER_DRETIME", 30.0)?)
        .key("decay", config.get("CAVER_ALPHA")?.unwrap_or(0.2))
        .key("acceptance", 1.0 / threshold)
        .key("slots", slots)
        .key(
            "slot_timeout",
            micros(config, "CAVER_PATCHOICETIMEOUT", 50.0)?,
        )
        .key("reuses_paths", true)
        .key("flow_timeout", Span::micros(100));
    Ok(())
}

impl Schemes {
    /// Refuses, by name, what rdmalab does not model.
    pub fn read(config: &Config<'_>, mode_3: Mode3) -> Result<Self> {
        let mut control = mode(config, "CC_MODE", CONTROLLERS)?;
        let balancing = mode(config, "LB_MODE", BALANCERS)?;
        let needs_window = matches!(control, CongestionControl::Hpcc | CongestionControl::Dctcp);
        let flags = [
            (
                "RATE_BOUND",
                false,
                !needs_window && control != CongestionControl::None,
                "a rate without pacing",
            ),
            (
                "HAS_WIN",
                false,
                needs_window,
                "this controller without its window",
            ),
            (
                "MULTI_RATE",
                true,
                control == CongestionControl::Hpcc,
                "HPCC with a rate for each hop",
            ),
            (
                "CAVER_USE_EWMA",
                true,
                balancing == LoadBalancing::Caver && config.get("LB_MODE")? != Some(BEST_ONLY_MODE),
                "CAVER's continuous meter",
            ),
        ];
        for (key, refused, applies, name) in flags {
            if applies && config.flag(key)? == Some(refused) {
                let cause = format!("{key} asks for {name}, which rdmalab does not have");
                return Err(config.error(
                    key,
                    cause,
                    format!("set `{key} {}`", u8::from(!refused)),
                ));
            }
        }
        if config.flag("ENABLE_QCN")? == Some(false)
            && matches!(control, CongestionControl::Dcqcn | CongestionControl::Dctcp)
        {
            control = CongestionControl::None;
        }
        if control == CongestionControl::Hpcc && mode_3 != Mode3::Hpcc {
            control = CongestionControl::Powertcp;
        }
        Ok(Self {
            control,
            mode_3,
            balancing,
        })
    }

    pub fn has_own_window(self) -> bool {
        matches!(
            self.control,
            CongestionControl::Hpcc | CongestionControl::Powertcp | CongestionControl::Dctcp
        )
    }

    /// Whether anything acts on ECN marks.
    pub fn marks(self) -> bool {
        matches!(
            self.control,
            CongestionControl::Dcqcn | CongestionControl::Dctcp
        ) || self.balancing == LoadBalancing::Conweave
    }

    /// The bytes around a data packet's payload, and those of an ACK. The peer's balancers cost none.
    pub fn sizes(self) -> (u64, u64) {
        match self.control {
            CongestionControl::Hpcc | CongestionControl::Powertcp => (90, 88),
            CongestionControl::Timely => (56, 60),
            _ => (48, 60),
        }
    }

    /// `round_trip` is the longest on the idle fabric, if its topology is known.
    pub fn write_controller(
        self,
        draft: &mut Draft,
        config: &Config<'_>,
        round_trip: Option<Span>,
    ) -> Result<()> {
        let rate = |key, default| {
            Ok::<_, crate::shared::error::Error>(config.get(key)?.unwrap_or(Rate::mbps(default)))
        };
        match self.control {
            CongestionControl::Dcqcn => {
                draft
                    .table("fabric.dcqcn")
                    .key("gain", config.get("EWMA_GAIN")?.unwrap_or(1.0 / 16.0));
                draft.key(
                    "decrease_interval",
                    micros(config, "RATE_DECREASE_INTERVAL", 4.0)?,
                );
                write_dcqcn_recovery(draft, config)?;
                draft
                    .key("cut_on_nak", true)
                    .key("hyper_increase", rate("RATE_HAI", 50)?);
            }
            CongestionControl::Timely => {
                draft
                    .table("fabric.timely")
                    .key("min_rtt", Span::micros(20));
                draft.key("hyper_increase", rate("RATE_HAI", 50)?);
            }
            CongestionControl::Hpcc => {
                draft
                    .table("fabric.hpcc")
                    .key("target", config.get("U_TARGET")?.unwrap_or(0.95));
                draft.key("max_stage", config.get::<u32>("MI_THRESH")?.unwrap_or(5));
                draft.key("fast_react", config.flag("FAST_REACT")?.unwrap_or(true));
                write_common_rtt(draft, config, round_trip)?;
            }
            CongestionControl::Powertcp => {
                draft.table("fabric.powertcp");
                if self.mode_3 == Mode3::ThetaPowertcp {
                    draft.key("signal", "delay");
                } else {
                    draft.key("target", config.get("U_TARGET")?.unwrap_or(0.95));
                    write_common_rtt(draft, config, round_trip)?;
                }
                if config.flag("FAST_REACT")? == Some(false) {
                    let cause = "FAST_REACT asks for PowerTCP with one update in a round trip, which rdmalab does not have";
                    return Err(config.error("FAST_REACT", cause, "set `FAST_REACT 1`"));
                }
                // The step is compiled in, whatever RATE_AI says.
                draft
                    .key("additive_increase", Rate::mbps(150))
                    .key("min_rate", rate("MIN_RATE", 100)?);
                return Ok(());
            }
            CongestionControl::Dctcp => {
                draft
                    .table("fabric.dctcp")
                    .key("gain", config.get("EWMA_GAIN")?.unwrap_or(1.0 / 16.0));
                if let Some(round_trip) = round_trip {
                    draft.key(
                        "increase",
                        rate("DCTCP_RATE_AI", 1000)?.bytes_in(round_trip),
                    );
                }
                draft.notes.push(
                    "DCTCP moves a window here, where ns-3 moves a rate that a window follows."
                        .to_owned(),
                );
                return Ok(());
            }
            _ => return Ok(()),
        }
        draft
            .key("additive_increase", rate("RATE_AI", 5)?)
            .key("min_rate", rate("MIN_RATE", 100)?);
        Ok(())
    }

    pub fn write_balancer(self, draft: &mut Draft, config: &Config<'_>) -> Result<()> {
        match self.balancing {
            LoadBalancing::Conga => {
                draft
                    .table("fabric.conga")
                    .key("candidates", 4)
                    .key("feedback", "random")
                    .key("saturates", false);
            }
            LoadBalancing::Conweave => {
                draft
                    .table("fabric.conweave")
                    .key("reorder_queues", u16::MAX)
                    .key("reorder_buffer", "1GB");
                for (ours, theirs, default) in [
                    ("expiry", "CONWEAVE_TX_EXPIRY_TIME", 1000.0),
                    ("reply_margin", "CONWEAVE_REPLY_TIMEOUT_EXTRA", 4.0),
                    ("path_pause", "CONWEAVE_PATH_PAUSE_TIME", 16.0),
                    ("flush_margin", "CONWEAVE_EXTRA_VOQ_FLUSH_TIME", 64.0),
                    ("default_wait", "CONWEAVE_DEFAULT_VOQ_WAITING_TIME", 600.0),
                ] {
                    draft.key(ours, micros(config, theirs, default)?);
                }
            }
            LoadBalancing::Caver => write_caver(draft, config)?,
            _ => {}
        }
        Ok(())
    }
}
