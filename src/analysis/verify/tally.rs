//! Counts and describes the codes in which a kernel differs from the reference evaluator.

use std::collections::BTreeMap;
use std::fmt;

use crate::Format;
use crate::analysis::counted;
use crate::analysis::probe::{CodeGrid, Hex};

/// How many mismatches of each part are described.
const EXAMPLES: usize = 3;

/// The results of one kernel.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// The counts for each port that the kernel writes, by its index.
    ports: BTreeMap<usize, Count>,
    /// The first case in which the kernel wrote where it must not.
    strays: Option<String>,
    /// Why some case was left out.
    skipped: Option<String>,
    /// The infinities that a kernel of [version 1](super::version_1) gave in place of the largest
    /// finite value.
    pub overflows: u64,
}

#[derive(Clone, Default)]
struct Count {
    name: String,
    compared: u64,
    differing: u64,
    /// `None` until two numbers differ: NaN is at no distance from anything.
    largest_ulps: Option<u64>,
    with_nan: u64,
    rows_with_wrong_padding: u64,
    examples: Vec<String>,
}

impl Tally {
    pub fn skipped(reason: String) -> Self {
        Self {
            skipped: Some(reason),
            ..Self::default()
        }
    }

    pub fn add_strays(&mut self, bytes: u64, case: &impl fmt::Display) {
        if bytes > 0 {
            self.strays.get_or_insert(format!(
                "{} changed outside the outputs of {case}",
                counted(bytes, "byte")
            ));
        }
    }

    /// Compares two grids of one layout. `cause` describes the input behind a position.
    pub fn compare(
        &mut self,
        expected: &CodeGrid,
        found: &CodeGrid,
        case: &impl fmt::Display,
        cause: impl Fn([usize; 2]) -> Option<String>,
    ) {
        let port = expected.port;
        let name = &expected.name;
        let format = &expected.format;
        let mut count = Count {
            name: name.clone(),
            compared: expected.count() as u64,
            ..Count::default()
        };
        for position in expected.differences(found) {
            let expected = expected.code(position);
            let found = found.code(position);
            let distance = ulps(format, expected, found);
            count.differing += 1;
            count.largest_ulps = count.largest_ulps.max(distance);
            count.with_nan += u64::from(distance.is_none());
            if count.examples.len() < EXAMPLES {
                let distance = distance.map_or_else(String::new, |ulps| {
                    format!(", {} apart", counted(ulps, "ulp"))
                });
                let expected = Hex(format, expected);
                let found = Hex(format, found);
                let cause = cause(position)
                    .map(|cause| format!(" ({cause})"))
                    .unwrap_or_default();
                count.examples.push(format!(
                    "{name}{position:?} of {case}: expected {expected}, found {found}{distance}{cause}"
                ));
            }
        }
        count.rows_with_wrong_padding = (0..expected.shape[0])
            .filter(|&row| expected.padding(row) != found.padding(row))
            .count() as u64;
        self.ports.entry(port.index()).or_default().add(count);
    }

    pub fn merge(mut self, later: Self) -> Self {
        later
            .ports
            .into_iter()
            .for_each(|(port, count)| self.ports.entry(port).or_default().add(count));
        self.overflows += later.overflows;
        Self {
            strays: self.strays.or(later.strays),
            skipped: self.skipped.or(later.skipped),
            ..self
        }
    }

    pub fn is_clean(&self) -> bool {
        self.strays.is_none()
            && self
                .ports
                .values()
                .all(|count| count.differing + count.rows_with_wrong_padding == 0)
    }
}

impl Count {
    fn add(&mut self, later: Self) {
        self.name = later.name;
        self.compared += later.compared;
        self.differing += later.differing;
        self.largest_ulps = self.largest_ulps.max(later.largest_ulps);
        self.with_nan += later.with_nan;
        self.rows_with_wrong_padding += later.rows_with_wrong_padding;
        self.examples.extend(later.examples);
        self.examples.truncate(EXAMPLES);
    }
}

/// The steps from one code to the other among the format's values in order; `None` if either is
/// NaN. The two zeros are one value.
pub(super) fn ulps(format: &Format, a: u32, b: u32) -> Option<u64> {
    let index = |code: u32| code % (1 << format.bits());
    match format {
        Format::Float(float) => float.distance(a, b),
        Format::Int(_) => Some((format.decode(a) - format.decode(b)).abs() as u64),
        _ => Some(index(a).abs_diff(index(b)).into()),
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.skipped {
            _ if !self.is_clean() => writeln!(f, "FAILED")?,
            Some(reason) => writeln!(f, "skipped: {reason}")?,
            None => writeln!(f, "ok")?,
        }
        self.strays
            .iter()
            .try_for_each(|strays| writeln!(f, "    {strays}"))?;
        for count in self.ports.values() {
            let Count {
                name,
                compared,
                differing,
                with_nan,
                rows_with_wrong_padding: rows,
                ..
            } = count;
            if *differing > 0 {
                let largest = count.largest_ulps.map_or_else(String::new, |ulps| {
                    format!(", by at most {}", counted(ulps, "ulp"))
                });
                let nan = if *with_nan > 0 {
                    format!("; in {with_nan}, one side is NaN or both are")
                } else {
                    String::new()
                };
                writeln!(
                    f,
                    "    {name}: {differing} of {compared} differ{largest}{nan}"
                )?;
            }
            count
                .examples
                .iter()
                .try_for_each(|example| writeln!(f, "      {example}"))?;
            if *rows > 0 {
                writeln!(
                    f,
                    "    {name}: the spare bits differ at the end of {}",
                    counted(*rows, "row")
                )?;
            }
        }
        Ok(())
    }
}
