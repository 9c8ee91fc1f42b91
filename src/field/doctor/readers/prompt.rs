//! Shell prompts, commands and banners: they name hosts and ports that the output itself does not.

use super::Cursor;
use super::field::{CasedLine, count, is_pci_address};
use crate::shared::error::shortened;

const COMMANDS: [&str; 7] = [
    "mlxlink",
    "ethtool",
    "ibstat",
    "ibstatus",
    "ibv_devinfo",
    "perfquery",
    "ibqueryerrors",
];

/// Programs that are known as commands only after a prompt's mark, because their names also occur in other text.
const AFTER_MARK: [&str; 18] = [
    "iblinkinfo",
    "ibdiagnet",
    "ibportstate",
    "smpquery",
    "rdma",
    "show_gids",
    "ibdev2netdev",
    "dmesg",
    "journalctl",
    "lspci",
    "dcb",
    "show",
    "nv",
    "net",
    "cl-netstat",
    "gnmic",
    "snmpwalk",
    "snmpbulkwalk",
];
/// How the names of adapters and interfaces start.
const PORT_PREFIXES: [&str; 11] = [
    "mlx", "bnxt", "irdma", "roce", "hfi", "ib", "eth", "ens", "enp", "eno", "swp",
];

pub(super) fn read(line: CasedLine, cursor: &mut Cursor) -> bool {
    if let Some((host, name)) = banner(line.text) {
        cursor.close();
        cursor.host = host.map(shortened).or(cursor.host.take());
        cursor.subject = Some(("", port_name(name, None)));
        return true;
    }
    let (host, command) = (prompt_host(line.text), command(line));
    let words: Vec<_> = typed(line.text, host.is_some()).collect();
    let program = words
        .first()
        .map(|word| word.rsplit('/').next().unwrap_or(word).to_ascii_lowercase());
    let is_known = program
        .as_deref()
        .is_some_and(|name| AFTER_MARK.contains(&name));
    if host.is_none() && command.is_none() && !is_known {
        return false;
    }
    cursor.start_command(command.map(|(name, _)| name).or(program.as_deref()));
    cursor.host = host.map(shortened).or(cursor.host.take());
    cursor.expects_extended = command.is_some_and(|(name, arguments)| {
        name == "perfquery"
            && arguments
                .split_whitespace()
                .any(|word| matches!(word, "-x" | "--extended"))
    });
    cursor.subject = match command {
        Some((command, arguments)) => subject(command, arguments).map(|name| (command, name)),
        None => words
            .iter()
            .skip(1)
            .find(|word| is_known && is_port(word))
            .map(|name| ("", port_name(name, None))),
    };
    if let Some(switch) = program.and_then(|program| polled_host(&program, &words)) {
        cursor.host = Some(shortened(switch));
    }
    true
}

/// The words of the first command after a prompt's mark, without `sudo`.
fn typed(line: &str, has_host: bool) -> impl Iterator<Item = &str> {
    let rest = if has_host {
        line.split_once(['$', '#', '>']).map(|(_, rest)| rest)
    } else {
        line.strip_prefix(['$', '#'])
    };
    let first = rest.and_then(|rest| rest.split(['|', ';', '&']).next());
    first
        .unwrap_or_default()
        .split_whitespace()
        .skip_while(|word| word.eq_ignore_ascii_case("sudo"))
}

/// The switch that a command asks over the network, to which the ports in its output belong.
fn polled_host<'a>(program: &str, words: &[&'a str]) -> Option<&'a str> {
    let address = match program {
        "gnmic" => words
            .iter()
            .skip_while(|word| !matches!(**word, "-a" | "--address"))
            .nth(1)?,
        "snmpwalk" | "snmpbulkwalk" => {
            let is_object = |word: &str| {
                word.contains("::")
                    || word.starts_with(['.'])
                    || ["if", "IF-", "dot3", "1.3.6"]
                        .iter()
                        .any(|start| word.starts_with(start))
            };
            words.iter().rev().find(|word| !is_object(word))?
        }
        _ => return None,
    };
    address.split(':').next().filter(|host| is_host(host))
}

/// Splits the host from a line such as `node01: text`, as pdsh and clush print it.
pub(super) fn host_prefix(line: &str) -> Option<(&str, &str)> {
    let (host, rest) = line.split_once(':')?;
    let has_words = rest.starts_with(' ') && rest.contains(|c: char| c.is_ascii_alphabetic());
    (has_words && is_host(host) && !host.eq_ignore_ascii_case("kernel"))
        .then(|| (host, rest.trim_start()))
}

pub(super) fn is_host(word: &str) -> bool {
    !word.is_empty()
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

/// Reads the device, and perhaps the host, from a banner such as `=== mlx5_0 counters ===` or from a line that has
/// nothing but an adapter's name.
fn banner(line: &str) -> Option<(Option<&str>, &str)> {
    let title = line.trim_matches(['=', '-', '#', '*', ':', '[', ']', ' ']);
    if is_port(title) {
        return Some((None, title));
    }
    let frames = ["==", "--", "##", "**"];
    if !frames.iter().any(|frame| line.starts_with(frame)) || title.contains(['<', '>']) {
        return None;
    }
    if is_device(title) {
        return Some((None, title));
    }
    let words = || {
        title
            .split([' ', ':', ',', '(', ')'])
            .filter(|word| !word.is_empty())
    };
    let port = title
        .split_whitespace()
        .find(|word| is_pci_address(word))
        .or_else(|| words().find(|word| is_port(word)))?;
    let host = words().next().filter(|word| {
        !port.contains(word)
            && is_host(word)
            && word.starts_with(char::is_alphabetic)
            && is_device(word)
    });
    (words().count() <= 6).then_some((host, port))
}

/// Whether the word is the usual name of an adapter or an interface, or a PCI address.
pub(super) fn is_port(word: &str) -> bool {
    let has_prefix = |prefix: &&str| {
        word.get(..prefix.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    is_pci_address(word)
        || (PORT_PREFIXES.iter().any(has_prefix) && is_device(word) && !word.contains(':'))
}

fn is_device(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
        && word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte))
}

/// Reads the host from a prompt such as `[root@host ~]#` or `user@host:~$`.
fn prompt_host(line: &str) -> Option<&str> {
    let Some((user, rest)) = line.split_once('@') else {
        // A switch's own shell prompts with `host#` or `host(config)#`.
        let (prompt, rest) = line.split_once(['#', '>'])?;
        let is_show = rest
            .trim_start()
            .get(..2)
            .is_some_and(|start| start.eq_ignore_ascii_case("sh"));
        return prompt
            .split(['(', '['])
            .next()
            .map(str::trim_end)
            .filter(|host| is_show && is_host(host));
    };
    let (host, rest) = rest.split_at(rest.find([':', ' ', ']', '$', '#'])?);
    let is_prompt = user.split_whitespace().count() <= 2 && rest.contains(['$', '#']);
    (is_prompt && is_host(host)).then_some(host)
}

/// Finds a known tool's command in the line, and returns its name and its arguments.
fn command(line: CasedLine<'_>) -> Option<(&'static str, &str)> {
    COMMANDS
        .into_iter()
        .filter(|command| line.lower.contains(command))
        .find_map(|command| {
            let rest = &line.text[line.lower.find(command)? + command.len()..];
            (rest.is_empty() || rest.starts_with(' ')).then_some((command, rest))
        })
}

fn subject(command: &str, arguments: &str) -> Option<String> {
    let arguments = arguments.split(['|', ';', '&']).next()?;
    let option = |short, long| {
        let mut words = arguments.split([' ', '=']).filter(|word| !word.is_empty());
        words.find(|word: &&str| {
            word.eq_ignore_ascii_case(short) || word.eq_ignore_ascii_case(long)
        })?;
        words.next().filter(|word| is_device(word))
    };
    match command {
        "mlxlink" => Some(port_name(option("-d", "--device")?, option("-p", "--port"))),
        "ethtool" => arguments
            .split_whitespace()
            .find(|word| is_device(word))
            .map(str::to_owned),
        "perfquery" => {
            let mut words = arguments
                .split_whitespace()
                .filter(|word| !matches!(*word, "-x" | "--extended"));
            let (lid, port) = (count(words.next()?)?, count(words.next()?)?);
            Some(format!("lid {lid}/{port}"))
        }
        _ => None,
    }
}

/// Names an RDMA device's port as ibstat does, so that the readings of both tools are merged.
fn port_name(device: &str, port: Option<&str>) -> String {
    let device = if device.starts_with('/') {
        device.rsplit('/').next().unwrap_or(device)
    } else {
        device
    };
    match port.unwrap_or("1") {
        "1" if !device.to_ascii_lowercase().starts_with("mlx") || device.contains('/') => {
            device.to_owned()
        }
        port => format!("{device}/{port}"),
    }
}
