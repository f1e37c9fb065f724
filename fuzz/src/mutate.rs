//! Changes that tend to leave a case's text valid, as changes of single bytes seldom do.

use std::sync::LazyLock;

use narrowcast::{Format, Outputs, Packing, Rounding, ScaleLayout};
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use regex_lite::Regex;

use crate::{join, split};

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\d+(\.\d+)?(e-?\d+)?|[A-Za-z_][\w.]*| [-+*/] ").unwrap());

/// Words that can stand for each other.
static SYNONYMS: LazyLock<Vec<Vec<&str>>> = LazyLock::new(|| {
    let lists = [
        " + , - , * , / ",
        "amax,tile.min,tile.max,tile.peak,tensor.amax,tensor.peak,scale,global_scale,format.max",
        "abs,sqrt,rint,trunc,floor,ceil,pow2_floor,pow2_ceil,logb,ulp,pow2,mantissa",
        "tile.sum,tile.mean,tile.max,block.sum,block.peak,tensor.sum,tensor.mean",
        "min,max,copysign,scaleb",
        "element,tile,block,column,tensor",
        "true,false,null",
        "f32,bf16,f16",
        "BOOL,U8,I8,F8_E4M3,F8_E5M2,F8_E8M0,F4,F6_E2M3,F16,BF16,F32,F64,I64",
        "quantize,dequantize,fake_quantize",
    ];
    let named = [
        Format::named().map(|(name, _)| name).collect(),
        Rounding::ALL
            .iter()
            .map(|rounding| rounding.name())
            .collect(),
        Packing::ALL.iter().map(|packing| packing.name()).collect(),
        Outputs::ALL.iter().map(|outputs| outputs.name()).collect(),
        ScaleLayout::ALL
            .iter()
            .map(|layout| layout.name())
            .collect(),
    ];
    lists
        .map(|list| list.split(',').collect())
        .into_iter()
        .chain(named)
        .collect()
});

/// Another case, or `None` to leave it to the fuzzer's own changes.
pub fn mutate(case: &[u8], seed: u64, fresh: fn(u64) -> Vec<u8>) -> Option<Vec<u8>> {
    let rng = &mut Pcg64::seed_from_u64(seed);
    let (mut text, bytes) = split(case);
    let mut bytes = bytes.to_vec();
    match rng.random_range(0..10) {
        0 | 1 => return Some(fresh(seed)),
        2 | 3 => return None,
        4 if !bytes.is_empty() => bytes
            .iter_mut()
            .take(32)
            .filter(|_| rng.random_bool(0.3))
            .for_each({
                let mut rng = Pcg64::seed_from_u64(!seed);
                move |byte| *byte = rng.random()
            }),
        _ => {
            let token = TOKEN.find_iter(&text).choose(rng)?;
            let place = token.range();
            let replacement = replacement(token.as_str(), &text, rng)?;
            text.replace_range(place, &replacement);
        }
    }
    Some(join(&text, &bytes))
}

fn replacement(token: &str, text: &str, rng: &mut Pcg64) -> Option<String> {
    if token.starts_with(|first: char| first.is_ascii_digit()) {
        return Some(number(token, rng));
    }
    if token.parse::<Format>().is_ok() && rng.random_bool(0.3) {
        return Some(float_format(rng));
    }
    match SYNONYMS
        .iter()
        .filter(|words| words.contains(&token))
        .choose(rng)
    {
        Some(words) => words.choose(rng).map(|&word| word.to_owned()),
        None => TOKEN
            .find_iter(text)
            .choose(rng)
            .map(|other| other.as_str().to_owned()),
    }
}

fn number(old: &str, rng: &mut Pcg64) -> String {
    let near = |number: u64, rng: &mut Pcg64| {
        number
            .wrapping_add_signed(rng.random_range(-1..=1))
            .to_string()
    };
    match rng.random_range(0..6) {
        0 => near(old.parse().unwrap_or(0), rng),
        1 => near(1 << rng.random_range(0..64), rng),
        2 => near(1 << rng.random_range(0..9), rng),
        3 => rng.random_range(0..300).to_string(),
        4 => format!("{:e}", f32::from_bits(rng.random_range(0..255) << 23)),
        _ => format!(
            "{:e}",
            f32::from_bits(rng.random_range(0..f32::INFINITY.to_bits()))
        ),
    }
}

fn float_format(rng: &mut Pcg64) -> String {
    let exponent = rng.random_range(1..=8);
    let mantissa = rng.random_range(0..=7);
    let bias = if rng.random() {
        (1 << (exponent - 1)) - 1
    } else {
        rng.random_range(-20..140)
    };
    let specials = ["none", "nan", "ieee", "fnuz"][rng.random_range(0..4)];
    format!(
        "float(exponent = {exponent}, mantissa = {mantissa}, bias = {bias}, specials = {specials})"
    )
}
