//! The keys of an Ultra Ethernet secure domain, and the file that holds them.

use std::fmt;
use std::path::Path;

use crate::shared::error::Error;
use crate::shared::files::{Text, uncommented};

const REMEDY: &str = "write `0 KEY` or `1 KEY`, where KEY is 64 hexadecimal digits, as from `openssl rand -hex 32`; `#` starts a remark";

/// The one or two keys that Ultra Ethernet endpoints share. One encrypts the packets sent, and
/// either is accepted on receipt.
///
/// To change keys without losing a packet, first give every endpoint the new key to accept, and then to send with.
#[derive(Clone)]
pub struct Keys {
    pub(super) slots: [Option<[u8; 32]>; 2],
    pub(super) sending: bool,
}

impl Keys {
    /// Makes a set with one key, in slot 0.
    pub fn new(key: [u8; 32]) -> Self {
        Self {
            slots: [Some(key), None],
            sending: false,
        }
    }

    /// Also accepts `key`, in the slot that is not used for sending.
    #[must_use]
    pub fn accepting(mut self, key: [u8; 32]) -> Self {
        self.slots[usize::from(!self.sending)] = Some(key);
        self
    }

    /// Sends with the other key, if there is one, and goes on accepting both.
    #[must_use]
    pub fn rotated(mut self) -> Self {
        self.sending ^= self.slots[usize::from(!self.sending)].is_some();
        self
    }

    /// Reads a key file. Each line has a slot, 0 or 1, and 64 hexadecimal digits, and the last key
    /// is used for sending. A key without a slot is in slot 0, and `#` starts a comment. Errors
    /// never quote the file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::parse(&Text::read(path.as_ref())?)
    }

    pub(crate) fn parse(text: &Text) -> Result<Self, Error> {
        let mut keys = Self {
            slots: [None; 2],
            sending: false,
        };
        for line in text.lines() {
            let error = |cause: &str| {
                Error::input(cause, REMEDY)
                    .at_line(line.number, "")
                    .in_file(text.path())
            };
            let words: Vec<_> = uncommented(line.text).split_whitespace().collect();
            let (slot, digits) = match words[..] {
                [] => continue,
                [digits] | ["0", digits] => (false, digits),
                ["1", digits] => (true, digits),
                _ => return Err(error("this is not a slot and a key")),
            };
            let key = parse(digits).ok_or_else(|| error("the key is not 64 hexadecimal digits"))?;
            if keys.slots[usize::from(slot)].replace(key).is_some() {
                return Err(error("this slot has a key already"));
            }
            keys.sending = slot;
        }
        if keys.slots == [None; 2] {
            Err(text.error("there is no key in the file", REMEDY))
        } else {
            Ok(keys)
        }
    }
}

fn parse(digits: &str) -> Option<[u8; 32]> {
    let nibbles = digits
        .chars()
        .map(|digit| digit.to_digit(16))
        .collect::<Option<Vec<_>>>()?;
    let (pairs, []) = nibbles.as_chunks() else {
        return None;
    };
    pairs
        .iter()
        .map(|[high, low]| (high << 4 | low) as u8)
        .collect::<Vec<_>>()
        .try_into()
        .ok()
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}
