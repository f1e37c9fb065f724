//! A file's metadata. Values stay encoded, so that they are copied exactly and take little memory.

use std::collections::HashSet;

use super::scanner::Scanner;
use crate::file::{Result, limits};

const U32: u32 = 4;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
/// The size of a value, by its type's number; 0 for strings and arrays.
const SIZES: [u64; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8];
const INTEGERS: [u32; 8] = [0, 1, 2, 3, 4, 5, 10, 11];
const MAX_NAME_BYTES: usize = (1 << 16) - 1;

/// The keys, in the file's order.
pub(super) struct Keys(Vec<Key>);

struct Key {
    name: String,
    /// The type of the value, or of an array's items.
    kind: u32,
    /// How many items an array has.
    count: Option<u64>,
    items: Vec<u8>,
}

impl Keys {
    pub fn read(scanner: &mut Scanner, count: u64) -> Result<Self> {
        if count > limits::METADATA_KEYS as u64 {
            return Err(scanner.unusable(format!(
                "has {count} keys; the limit is {}",
                limits::METADATA_KEYS
            )));
        }
        let keys = Result::<Vec<_>>::from_iter((0..count).map(|_| Key::read(scanner)))?;
        let mut names = HashSet::new();
        match keys.iter().find(|key| !names.insert(&key.name)) {
            Some(key) => Err(scanner.damaged(format_args!("it has the key {:?} twice", key.name))),
            None => Ok(Self(keys)),
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn write(&self, header: &mut Vec<u8>) {
        for key in &self.0 {
            push_string(header, key.name.as_bytes());
            header.extend(key.count.iter().flat_map(|_| ARRAY.to_le_bytes()));
            header.extend(key.kind.to_le_bytes());
            header.extend(key.count.iter().flat_map(|count| count.to_le_bytes()));
            header.extend(&key.items);
        }
    }

    fn find(&self, name: &str) -> Option<&Key> {
        self.0.iter().find(|key| key.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// An integer, or an array's first, as unsigned.
    pub fn number(&self, name: &str) -> Option<u64> {
        let key = self.find(name).filter(|key| INTEGERS.contains(&key.kind))?;
        let bytes = key.items.get(..SIZES[key.kind as usize] as usize)?;
        Some(
            bytes
                .iter()
                .rfold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }

    /// A string, or an array's first.
    pub fn string(&self, name: &str) -> Option<&[u8]> {
        let key = self.find(name).filter(|key| key.kind == STRING)?;
        let (length, rest) = key.items.split_first_chunk()?;
        rest.get(..u64::from_le_bytes(*length) as usize)
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|key| key.name != name);
    }

    pub fn set_number(&mut self, name: &str, number: u32) {
        self.set(name, U32, number.to_le_bytes().into());
    }

    pub fn set_string(&mut self, name: &str, text: &[u8]) {
        let mut items = Vec::new();
        push_string(&mut items, until_zero(text));
        self.set(name, STRING, items);
    }

    /// A key that is set moves to the end.
    fn set(&mut self, name: &str, kind: u32, items: Vec<u8>) {
        self.remove(name);
        self.0.push(Key {
            name: name.to_owned(),
            kind,
            count: None,
            items,
        });
    }
}

impl Key {
    fn read(scanner: &mut Scanner) -> Result<Self> {
        let length = scanner.u64()?;
        let name = scanner.name("key", length, MAX_NAME_BYTES)?;
        let mut kind = scanner.u32()?;
        let mut count = None;
        if kind == ARRAY {
            kind = scanner.u32()?;
            count = Some(scanner.u64()?);
        }
        let mut items = Vec::new();
        match SIZES.get(kind as usize) {
            Some(&size @ 1..) => scanner.append(count.unwrap_or(1), size, &mut items)?,
            Some(_) if kind == STRING => {
                scanner.expect(count.unwrap_or(1), 8)?;
                for _ in 0..count.unwrap_or(1) {
                    let length = scanner.u64()?;
                    push_string(&mut items, until_zero(&scanner.bytes(length)?));
                }
            }
            Some(_) => {
                return Err(scanner.damaged(format_args!("the key {name:?} is an array of arrays")));
            }
            None => {
                return Err(
                    scanner.damaged(format_args!("the key {name:?} has the unknown type {kind}"))
                );
            }
        }
        if kind == BOOL {
            items.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        Ok(Self {
            name,
            kind,
            count,
            items,
        })
    }
}

pub(super) fn push_string(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.extend((text.len() as u64).to_le_bytes());
    bytes.extend(text);
}

/// llama.cpp reads and copies a string only up to its first zero byte.
fn until_zero(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}
