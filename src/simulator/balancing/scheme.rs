//! What a load balancer's module tells the rest of rdmalab about itself.

use super::{Balancers, LoadBalancer, Properties};
use crate::shared::keys::{Checked, Condition, Given, Scale, choices};

/// A way to choose among equal paths, implemented by the type that holds its keys. Keys are named without their table.
pub(crate) trait BalanceScheme {
    fn properties(&self) -> Properties;

    /// What the switch of this name runs.
    fn selection(&self, all: &Balancers, switch_name: &str) -> Selection;

    /// The tables of other balancers that this one reads too.
    fn shared_tables(&self) -> &'static [&'static str] {
        &[]
    }

    /// Works out the defaults that depend on the fabric.
    fn set_defaults(&mut self, _scale: &Scale, _given: Given<'_>) {}

    /// Checks each key alone, before any default is worked out.
    fn check_ranges(&self) -> Checked {
        Ok(())
    }

    /// Checks the keys against each other, after the defaults are worked out.
    fn check_combination(&self) -> Checked {
        Ok(())
    }

    fn conditions(&self) -> Vec<Condition> {
        Vec::new()
    }
}

/// How one switch selects a packet's output port. The first two are the presets' own, and built into the switch for speed.
pub(crate) enum Selection {
    /// The port that the ECMP hash or the forwarding table gives.
    Routes,
    /// The port with the least to send.
    Adaptive,
    Balancer(Box<dyn LoadBalancer>),
}

/// ECMP, or forwarding tables.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ByRoutes;

impl BalanceScheme for ByRoutes {
    fn properties(&self) -> Properties {
        Properties::IN_ORDER
    }

    fn selection(&self, _: &Balancers, _: &str) -> Selection {
        Selection::Routes
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Adaptive;

impl BalanceScheme for Adaptive {
    fn properties(&self) -> Properties {
        Properties::default()
    }

    fn selection(&self, _: &Balancers, _: &str) -> Selection {
        Selection::Adaptive
    }
}

choices!(
    /// How a host varies the entropy, which switches hash, from packet to packet of a flow.
    HostEntropy { Single, Spray, Bitmap, Reps, Mixed }
);

/// Lists the balancers, and declares the values of the keys `switch_choice` and `load_balancing`.
macro_rules! balancers {
    ($($module:ident => $variant:ident,)+) => {
        $crate::shared::keys::schemes! {
            /// The values of the key `switch_choice`.
            enum SwitchChoice;
            /// The settings of every load balancer.
            struct Balancers: dyn BalanceScheme { $($module => $variant),+ }
            keyless {
                hash: scheme::ByRoutes => Hash,
                tables: scheme::ByRoutes => Static,
                adaptive: scheme::Adaptive => Adaptive,
                custom: Custom => Custom,
            }
        }

        $crate::shared::keys::choices!(
            /// The values of the key `load_balancing`.
            LoadBalancing { Ecmp, Static, Adaptive, Spray, Bitmap, Reps, Mixed, $($variant,)+ Custom }
        );

        impl LoadBalancing {
            /// The values of `host_entropy` and `switch_choice` that this is shorthand for.
            pub fn parts(self) -> (HostEntropy, SwitchChoice) {
                match self {
                    Self::Ecmp => (HostEntropy::Single, SwitchChoice::Hash),
                    Self::Spray => (HostEntropy::Spray, SwitchChoice::Hash),
                    Self::Bitmap => (HostEntropy::Bitmap, SwitchChoice::Hash),
                    Self::Reps => (HostEntropy::Reps, SwitchChoice::Hash),
                    Self::Mixed => (HostEntropy::Mixed, SwitchChoice::Hash),
                    Self::Static => (HostEntropy::Single, SwitchChoice::Static),
                    Self::Adaptive => (HostEntropy::Single, SwitchChoice::Adaptive),
                    $(Self::$variant => (HostEntropy::Single, SwitchChoice::$variant),)+
                    Self::Custom => (HostEntropy::Single, SwitchChoice::Custom),
                }
            }
        }
    };
}
pub(super) use balancers;
