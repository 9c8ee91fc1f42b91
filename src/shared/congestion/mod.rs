//! Congestion control. Each controller is one module, and has one line in the list below.

mod controller;
mod custom;
pub(crate) mod interface;
mod scheme;
pub(crate) mod tcp;
pub(crate) mod uet;

pub(crate) use controller::Controller;
pub(crate) use custom::Custom;
pub(crate) use scheme::{Capabilities, ControlScheme, EcnThresholds, Telemetry, Transport};

crate::shared::keys::schemes! {
    /// The values of the key `congestion_control`.
    enum CongestionControl;
    /// The settings of every congestion controller.
    struct Controllers: dyn ControlScheme {
        dcqcn => Dcqcn,
        timely => Timely,
        swift => Swift,
        hpcc => Hpcc,
        powertcp => Powertcp,
        dctcp => Dctcp,
        fecn => Fecn,
    }
    keyless {
        cubic: tcp::Cubic => Cubic,
        reno: tcp::Reno => Reno,
        nscc: uet::Scheme<true, false> => Nscc,
        rccc: uet::Scheme<false, true> => Rccc,
        nscc_rccc: uet::Scheme<true, true> => #[serde(rename = "nscc+rccc")] NsccRccc,
        none: scheme::LineRate => None,
        custom: Custom => Custom,
    }
}
