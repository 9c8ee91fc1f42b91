//! The output of link diagnostic tools, read field by field, so that pastes may be mixed, quoted or cut short.

mod complaint;
mod context;
mod counter_names;
mod counters;
mod cursor;
mod devinfo;
mod dmesg;
mod ethtool;
mod ethtool_module;
mod field;
mod gnmi;
mod host_tools;
mod ibdiagnet;
mod ibdiagnet_database;
mod ibstat;
mod ibstatus;
mod json;
mod linkinfo;
mod lspci;
mod mlxlink;
mod nccl;
mod perfquery;
mod portinfo;
mod prompt;
mod queryerrors;
mod reading;
mod snmp;
mod status;
mod switch_port;
mod switch_table;
mod sysfs;
mod telemetry;
mod transceiver;
mod unread;

use std::collections::BTreeMap;

pub(crate) use complaint::{Complaint, Topic};
pub(crate) use context::Context;
pub(crate) use counter_names::Hint;
pub(crate) use counters::{Counter, Counters, Kind};
use cursor::Cursor;
use field::{CasedLine, Field};
pub(crate) use nccl::UNNAMED_ADAPTER;
pub(crate) use reading::{Fec, Gauge, Gid, Module, Reading, State, Tool};
pub(crate) use sysfs::dump_sysfs;
pub(crate) use unread::Unread;

use crate::shared::error::Result;
use crate::shared::files::Text;

/// Calls `take` with one reading for each block of output about one port. The rest goes to `context`.
pub(crate) fn read(
    text: &Text,
    context: &mut Context,
    mut take: impl FnMut(Reading) -> Result<()>,
) -> Result<()> {
    // Editors and tickets turn spaces into tabs, so no reader sees any.
    let text = Text::new(text.path(), text.as_str().replace('\t', " "));
    let mut plain = Cursor::default();
    // Parallel shells put the host before each line, and interleave the hosts.
    let mut by_host: BTreeMap<&str, Cursor> = BTreeMap::new();
    let file = text.path().display().to_string();
    context.unread.end_passage();
    for line in text.lines() {
        let mut bare = unquoted(line.text);
        if let Some((end_of_one, start_of_next)) = split_joined_files(bare) {
            read_line(end_of_one, &mut plain);
            bare = start_of_next;
        }
        let prefix = prompt::host_prefix(bare);
        let (cursor, rest, is_read) = match prefix {
            Some((host, rest)) if by_host.contains_key(host) => {
                let cursor = by_host.entry(host).or_default();
                let is_read = read_line(rest, cursor) || read_log(rest, cursor, context);
                (cursor, rest, is_read)
            }
            _ if read_line(bare, &mut plain) => (&mut plain, bare, true),
            _ => {
                // The word before a colon counts as a host once a line of that host is understood.
                let hosted = prefix.and_then(|(host, rest)| {
                    let mut cursor = Cursor::on_host(host);
                    let is_read = !prompt::is_port(rest)
                        && (read_line(rest, &mut cursor) || read_log(rest, &mut cursor, context));
                    is_read.then_some((host, cursor))
                });
                match hosted {
                    Some((host, cursor)) => (by_host.entry(host).or_insert(cursor), bare, true),
                    None => {
                        let is_read = read_log(bare, &mut plain, context);
                        (&mut plain, bare, is_read)
                    }
                }
            }
        };
        if is_read {
            context.unread.end_passage();
        } else {
            context.unread.add(&file, line.number, rest, cursor);
        }
        if cursor.has_ambiguous_number {
            let remedy = "give the tool's output as it printed it, with a point for decimals";
            return Err(line.error(
                "a comma or space in this number could mark decimals, thousands or lanes",
                remedy,
            ));
        }
        cursor
            .finished()
            .try_for_each(&mut take)
            .map_err(|error| line.locate(error))?;
    }
    for mut cursor in std::iter::once(plain).chain(by_host.into_values()) {
        gnmi::close_entries(0, &mut cursor);
        dmesg::finish(&mut cursor);
        cursor.close();
        cursor.finished().try_for_each(&mut take)?;
    }
    Ok(())
}

/// Strips the marks that a quoted mail, a table or inline code puts around a line.
fn unquoted(line: &str) -> &str {
    line.trim_start_matches(|c: char| c.is_whitespace() || ">|`".contains(c))
        .trim_end_matches('`')
}

/// Splits a line where `cat` has put one file's heading after the last line of another, which had
/// no line end.
fn split_joined_files(line: &str) -> Option<(&str, &str)> {
    let before = &line[..line.find('\'')?];
    let end = ["CA ", "Infiniband device "]
        .iter()
        .find_map(|heading| before.strip_suffix(heading))?;
    end.ends_with(char::is_alphanumeric)
        .then(|| line.split_at(end.len()))
}

/// Offers a line to each tool's reader, and returns whether one of them understood it.
fn read_line(text: &str, cursor: &mut Cursor) -> bool {
    let lower = text.to_ascii_lowercase();
    let words = CasedLine {
        text,
        lower: &lower,
    };
    if let Some(is_read) =
        ibdiagnet_database::read(words, cursor).or_else(|| json::read(text, cursor))
    {
        return is_read;
    }
    ibdiagnet::read(words, cursor)
        || sysfs::read(words, cursor)
        || prompt::read(words, cursor)
        || switch_port::read(words, cursor)
        || switch_table::read(words, cursor)
        || transceiver::read(words, cursor)
        || linkinfo::read(words, cursor)
        || ibstat::heading(words, cursor)
        || ibstatus::heading(words, cursor)
        || mlxlink::heading(words, cursor)
        || ethtool::heading(words, cursor)
        || ethtool::link_modes(text, cursor)
        || perfquery::heading(words, cursor)
        || portinfo::heading(words, cursor)
        || queryerrors::read(words, cursor)
        || host_tools::read(words, cursor)
        || lspci::read(words, cursor)
        || snmp::read(words, cursor)
        || gnmi::read(words, cursor)
        || Field::split(text).is_some_and(|field| read_field(&field, cursor))
        || Field::split_pair(text).is_some_and(|field| {
            counters::read(&field, cursor) || counters::read_other(&field, cursor)
        })
}

/// Offers a line to the readers of logs, which pass over whatever stands before a message.
fn read_log(text: &str, cursor: &mut Cursor, context: &mut Context) -> bool {
    let text = &field::single_spaced(text);
    let lower = text.to_ascii_lowercase();
    let words = CasedLine {
        text,
        lower: &lower,
    };
    nccl::read(words, cursor, context)
        || dmesg::read(words, cursor)
        || context.read_address(words, cursor)
}

fn read_field(field: &Field, cursor: &mut Cursor) -> bool {
    let is_known = transceiver::read_field(field, cursor)
        || transceiver::read_status(field, cursor)
        || counters::read(field, cursor)
        || devinfo::read(field, cursor)
        || ibstat::read(field, cursor)
        || portinfo::read(field, cursor)
        || status::read(field, cursor)
        || ethtool::read(field, cursor)
        || ethtool_module::read(field, cursor)
        || mlxlink::read(field, cursor);
    cursor.has_ambiguous_number |= is_known && field.is_ambiguous_number();
    is_known || counters::read_other(field, cursor)
}
