//! Makes names of any length and content fit to show. Escaping is the templates' job.

use narrowcast_ir::internal::Escaped;

const LONGEST: usize = 200;

pub(super) fn shown(name: &str) -> String {
    shortened(name, LONGEST)
}

/// At most `limit` characters, from both ends, with control characters spelled out.
pub(super) fn shortened(name: &str, limit: usize) -> String {
    let characters: Vec<char> = Escaped(name).to_string().chars().collect();
    if characters.len() <= limit {
        return characters.into_iter().collect();
    }
    let head = &characters[..(limit - 1) / 2];
    let tail = &characters[characters.len() - limit / 2..];
    head.iter().chain(&['…']).chain(tail).collect()
}
