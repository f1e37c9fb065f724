//! Makes names of any length and content fit to show. Escaping is the templates' job.

const LONGEST: usize = 200;

pub(super) fn shown(name: &str) -> String {
    shortened(name, LONGEST)
}

/// At most `limit` characters, from both ends, with control characters spelled out. Those that turn the direction
/// of text count too, since they would show a name backwards.
pub(super) fn shortened(name: &str, limit: usize) -> String {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let spelled = |c: char| if is_control(c) { c.escape_default().collect() } else { vec![c] };
    let characters: Vec<char> = name.chars().flat_map(spelled).collect();
    if characters.len() <= limit {
        return characters.into_iter().collect();
    }
    let (head, tail) = (&characters[..(limit - 1) / 2], &characters[characters.len() - limit / 2..]);
    head.iter().chain(&['…']).chain(tail).collect()
}
