//! A kernel's plan as the constants that the rules in `launcher.c` read.

use narrowcast_ir::internal::{Level, Port};
use narrowcast_ir::{Extent, Operation};

use crate::abi::Buffer;
use crate::backend::Spec;
use crate::schedule::gpu::{Access, Across, Args, Entry, Footprint, Keys, Pass, Plan, Walk};

/// In the order of the C's numbers for them.
const PASSES: [Pass; 4] = [Pass::Survey, Pass::Gather, Pass::Held, Pass::Streamed];
pub(super) const FUNCTIONS: usize = 1 + 2 * PASSES.len();

// The C takes a buffer's number for its port's, and counts the words so.
const _: () = assert!(Port::COUNT == Buffer::Workspace as usize && Args::WORDS == 21 + 2 * Port::COUNT);

pub(super) fn constants(plan: &Plan, spec: &Spec) -> String {
    let Plan { chunk, tile, tensor_keys, tile_keys, .. } = *plan;
    let joins_rows = plan.sweeps.last().is_some_and(|sweep| sweep.joins > 0);
    let size = |extent| if let Extent::Fixed(size) = extent { Some(size as u64) } else { None };
    let stored = spec.signature.recipe.tile();
    let (tile, stored_tile) = (extents(tile), extents([stored.rows, stored.columns].map(size)));
    let (tensor_keys, tile_keys, joins_rows) = (keys(tensor_keys), keys(tile_keys), u8::from(joins_rows));
    let writes_parts = u8::from(spec.signature.operation == Operation::Quantize);
    let arrays = table(Port::all().map(|port| (array(plan, spec, port), port.to_string())));
    let passes = table(PASSES.map(|pass| {
        (footprint(plan.sweep(pass).map(|sweep| &sweep.footprint)), format!("{pass:?}").to_lowercase())
    }));
    let symbols = symbols(plan);
    format!(
        "// The neighbouring elements of a row that a thread takes at once.\n\
         static const uint64_t chunk = {chunk};\n\
         // A tile's rows and columns, as the code sees them and as its parts are stored.\n\
         static const uint64_t tile[2] = {tile}, stored_tile[2] = {stored_tile};\n\
         // Whether the results are the same if rows of whole tiles are seen as one row.\n\
         static const int joins_rows = {joins_rows};\n\
         // Whether the parts are outputs.\n\
         static const int writes_parts = {writes_parts};\n\
         static const keys_plan tensor_keys = {tensor_keys}, tile_keys = {tile_keys};\n\
         static const array_plan arrays[ARRAYS] = {{\n{arrays}}};\n\
         static const footprint passes[PASSES] = {{\n{passes}}};\n\
         static const char *const symbols[FUNCTIONS] = {{\n{symbols}}};\n"
    )
}

/// Initializers, each with a comment.
fn table(rows: impl IntoIterator<Item = (String, String)>) -> String {
    rows.into_iter()
        .map(|(row, comment)| format!("    {:<48}// {comment}\n", format!("{{{row}}}, ")))
        .collect()
}

fn extents(tile: [Option<u64>; 2]) -> String {
    let [rows, columns] = tile.map(|extent| extent.map_or("WHOLE".to_owned(), |size| size.to_string()));
    format!("{{{rows}, {columns}}}")
}

fn keys(Keys { count, is_ordered }: Keys) -> String {
    format!("{{{count}, {}}}", u8::from(is_ordered))
}

fn array(plan: &Plan, spec: &Spec, port: Port) -> String {
    let level = match port.level() {
        Level::Element => "PER_ELEMENT",
        Level::Tile => "PER_TILE",
        Level::Tensor | Level::Constant => "PER_TENSOR",
    };
    let bits = if spec.ports().contains(&port) { spec.entry_bits(port) } else { 0 };
    format!("{level}, {bits}, {}", u8::from(plan.demands[port.index()].alignment > 1))
}

fn footprint(footprint: Option<&Footprint>) -> String {
    let Some(&Footprint { walk, chunks, threads, across, band, strip }) = footprint else {
        return "NO_PASS, 0, 0, 0, 0, 0, 0, 0, 0".to_owned();
    };
    let (rule, across, most) = match across {
        Across::Fixed(across) => ("FIXED", across, 0),
        Across::AtLeast(least) => ("AT_LEAST", least, 0),
        Across::Row { warp, most, .. } => ("WHOLE_ROW", warp, most),
    };
    let (walks_down, band) = (u8::from(walk == Walk::Down), band.unwrap_or(0));
    let (strip_threads, strip_columns) = strip.map_or((0, 0), |strip| (strip.threads, strip.columns));
    format!(
        "{rule}, {across}, {most}, {threads}, {chunks}, {walks_down}, {band}, {strip_threads}, {strip_columns}"
    )
}

/// A line for clearing, and one for each pass.
fn symbols(plan: &Plan) -> String {
    let symbol = |entry: Entry| {
        if plan.entries().any(|own| own == entry) {
            format!("\"{}\",", entry.symbol())
        } else {
            "NULL,".into()
        }
    };
    let pair =
        |pass| [Access::Aligned, Access::Any].map(|access| symbol(Entry::Pass(pass, access))).join(" ");
    [symbol(Entry::Setup)].into_iter().chain(PASSES.map(pair)).map(|line| format!("    {line}\n")).collect()
}
