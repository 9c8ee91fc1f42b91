//! `perfquery`, with any attribute

use super::field::{CasedLine, count, word_after};
use super::{Cursor, Tool};

/// Reads a heading such as `# Port extended counters: Lid 2052 port 1 (CapMask: 0x5300)`.
pub(super) fn heading(line: CasedLine, cursor: &mut Cursor) -> bool {
    let title = line.lower.trim_start_matches(['#', ' ']);
    let Some((attribute, address)) = title.split_once("counters:") else {
        return false;
    };
    if !attribute.starts_with("port") && !address.contains(" port ") {
        return false;
    }
    let is_extended = attribute.split_whitespace().eq(["port", "extended"]);
    cursor.close();
    cursor.start(
        if is_extended {
            Tool::PerfqueryExtended
        } else {
            Tool::Perfquery
        },
        port_at(address),
    );
    true
}

/// Names a port by its address in a heading: `Lid 12 port 1`, or `DR path slid 0; dlid 0; 0,1 port 7`.
pub(super) fn port_at(address: &str) -> Option<String> {
    let number = |label| word_after(address, label).and_then(count);
    let port = number("port")?;
    let path = || address.rsplit_once(';')?.1.split_whitespace().next();
    Some(match (number("lid"), path()) {
        // With both, the LID is only where the path starts. ibportstate reaches a port's peer this way.
        (Some(lid), Some(path)) => format!("path {path} from lid {lid}/{port}"),
        (Some(lid), None) => format!("lid {lid}/{port}"),
        (None, path) => format!("path {}/{port}", path?),
    })
}
