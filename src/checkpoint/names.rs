//! The dotted names of layers and tensors.

pub(super) const HEAD: &str = "lm_head";

/// A name with `*` for the number of each block or expert.
pub(crate) fn unnumbered(name: &str) -> String {
    name.split('.')
        .map(|part| if is_number(part) { "*" } else { part })
        .collect::<Vec<_>>()
        .join(".")
}

pub(super) fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// The last part.
pub(super) fn leaf(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// All but the last part.
pub(super) fn parent(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// A layer's name, split at the number of its block.
pub(super) struct InBlock<'a> {
    /// The name of the list of blocks.
    pub list: &'a str,
    pub number: &'a str,
    pub rest: &'a str,
}

impl<'a> InBlock<'a> {
    pub fn of(name: &'a str) -> Option<Self> {
        name.match_indices('.').find_map(|(dot, _)| {
            let (number, rest) = name[dot + 1..].split_once('.')?;
            is_number(number).then(|| Self {
                list: &name[..dot],
                number,
                rest,
            })
        })
    }
}
