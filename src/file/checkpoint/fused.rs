//! Layers that servers join into one. They keep one global scale for those, so each must store the same.

const SETS: [&[&str]; 10] = [
    &["q_proj", "k_proj", "v_proj"],
    &["gate_proj", "up_proj"],
    &["w1", "w3"],
    &["q_a_proj", "kv_a_proj_with_mqa"],
    &["wq", "wk", "wv"],
    &["wq_a", "wkv", "wkv_a"],
    &["query", "key", "value"],
    &["q", "k", "v"],
    &["wi_0", "wi_1"],
    &["in_proj_qkv", "in_proj_z"],
];

/// What a layer has in common with those that it is fused with, and with no other.
pub(super) fn key(layer: &str) -> Option<(String, usize)> {
    let (parent, own) = layer.rsplit_once('.')?;
    Some((parent.to_owned(), SETS.iter().position(|set| set.contains(&own))?))
}
