//! The choice of load balancing. Each balancer's own keys are in its module under `balancing`.

use super::rules::{Context, IdleKeys, Rules, Usage};
use super::{Fabric, Kind};
use crate::shared::keys::{Checked, in_table, require, set_default};
use crate::shared::transport::ib::Service;
use crate::simulator::balancing::{
    BalanceScheme, Balancers, HostEntropy, LoadBalancing, SwitchChoice,
};

pub(super) const RULES: Rules = Rules {
    set_defaults,
    check_ranges,
    check_combination,
    idle_keys,
};

impl Fabric {
    pub fn balancer(&self) -> &dyn BalanceScheme {
        self.balancers.scheme(self.switch_choice)
    }

    /// Whether a flow's packets can take other paths than the one that its hash or the tables give.
    pub fn spreads_flows(&self) -> bool {
        !matches!(
            self.switch_choice,
            SwitchChoice::Hash | SwitchChoice::Static
        ) || self.host_entropy != HostEntropy::Single
            || self.queue_pair.count > 1
    }

    /// Whether packets of one connection overtake each other as a matter of course.
    pub fn reorders(&self) -> bool {
        self.balancer().properties().reorders || self.host_entropy != HostEntropy::Single
    }

    /// The key that chose a part of the load balancing: the shorthand, unless the part was set apart.
    pub(super) fn balancing_key(&self, part: &'static str) -> &'static str {
        if self.load_balancing.parts() == (self.host_entropy, self.switch_choice) {
            "load_balancing"
        } else {
            part
        }
    }
}

fn set_defaults(fabric: &mut Fabric, context: &Context<'_>) {
    let given = context.given;
    let can_adapt =
        context.is_tree && !given.has("routing") && fabric.queue_pair.service == Service::Rc;
    if fabric.kind == Kind::Infiniband && can_adapt {
        set_default!(given, fabric.load_balancing = LoadBalancing::Adaptive);
    }
    let (entropy, choice) = fabric.load_balancing.parts();
    set_default!(given, fabric.host_entropy = entropy);
    set_default!(given, fabric.switch_choice = choice);
}

fn check_ranges(fabric: &Fabric) -> Checked {
    fabric
        .balancers
        .iter()
        .try_for_each(|(table, scheme)| in_table(table, scheme.check_ranges()))
}

fn check_combination(fabric: &Fabric) -> Checked {
    let choice = fabric.switch_choice;
    let entropy = fabric.host_entropy;
    let choice_key = fabric.balancing_key("switch_choice");
    let entropy_key = fabric.balancing_key("host_entropy");
    if fabric.kind == Kind::Infiniband {
        let cause = "InfiniBand switches forward by destination and do not hash flows";
        let remedy = "use `static` or `adaptive`";
        require(
            matches!(choice, SwitchChoice::Static | SwitchChoice::Adaptive),
            choice_key,
            cause,
            remedy,
        )?;
        return require(entropy == HostEntropy::Single, entropy_key, cause, remedy);
    }
    let is_uet = fabric.kind == Kind::UltraEthernet;
    require(
        !fabric.kind.is_tcp() || !fabric.spraying().learns(),
        entropy_key,
        &format!("`{entropy}` needs news of each path, which TCP's acknowledgements do not bring"),
        "use `spray`, or the kind `roce` or `ultra-ethernet`",
    )?;
    if fabric.balancer().properties().chooses_paths {
        let cause = format!("`{choice}` keeps each flow on a path that the first switch chooses");
        require(
            !is_uet,
            choice_key,
            &format!("{cause}, and Ultra Ethernet's hosts choose paths"),
            "use `spray`, `reps`, `adaptive`, `flowlet` or `drill`",
        )?;
        require(
            entropy == HostEntropy::Single,
            entropy_key,
            &cause,
            "remove this key",
        )?;
    }
    require(
        is_uet || fabric.queue_pair.service == Service::Rc || !fabric.reorders(),
        choice_key,
        "an unreliable service would drop what this load balancing reorders",
        "use service `rc`",
    )?;
    let name = choice.to_string();
    let table = if Balancers::KEYS.contains(&name.as_str()) {
        &name
    } else {
        choice_key
    };
    in_table(table, fabric.balancer().check_combination())
}

fn idle_keys(fabric: &Fabric, _: &Usage<'_>, idle: &mut IdleKeys) {
    for (table, scheme) in fabric.balancers.iter() {
        let reads_it = |choice: &&SwitchChoice| {
            choice.to_string() == table
                || fabric
                    .balancers
                    .scheme(**choice)
                    .shared_tables()
                    .contains(&table)
        };
        let readers: Vec<_> = SwitchChoice::ALL.iter().filter(reads_it).collect();
        let names: Vec<_> = readers.iter().map(|choice| format!("`{choice}`")).collect();
        let reason = format!("load_balancing is not {}", names.join(" or "));
        idle.unless(readers.contains(&&fabric.switch_choice), &[table], &reason);
        for (key, has_effect, reason) in scheme.conditions() {
            idle.unless(has_effect, &[&format!("{table}.{key}")], reason);
        }
    }
    idle.unless(
        fabric.switch_choice == SwitchChoice::Static,
        &["routing"],
        "load_balancing is not `static`",
    );
}

impl SwitchChoice {
    /// Whether switches run a load balancer, and not a choice that is built into them.
    pub fn is_balancer(self) -> bool {
        !matches!(self, Self::Hash | Self::Static | Self::Adaptive)
    }
}
