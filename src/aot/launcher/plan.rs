//! A kernel's plan and arrays as the constants that the launcher's C reads.

use std::fmt::Display;

use narrowcast_ir::Extent;
use narrowcast_ir::internal::Port;

use crate::abi::Buffer;
use crate::backend::Spec;
use crate::layout::MAX_ELEMENTS;
use crate::schedule::gpu::{
    Access, Across, Args, Demand, ELEMENTS_PER_SETUP_THREAD, Entry, Footprint, Keys, MAX_GRID_HEIGHT,
    MAX_LOOPING_BLOCKS, MAX_ORDERED_ELEMENTS, MAX_SETUP_BLOCKS, Pass, Plan, SETUP_THREADS, SLOT_BYTES, Sweep,
    Walk,
};

/// In the order of the C's numbers for them.
const PASSES: [Pass; 5] = [Pass::Sums, Pass::Survey, Pass::Gather, Pass::Held, Pass::Streamed];
pub(super) const FUNCTIONS: usize = 2 + 2 * PASSES.len();

// The C takes a buffer's number for its port's, and counts the words so.
const _: () = assert!(Port::COUNT == Buffer::Workspace as usize && Args::WORDS == 21 + 2 * Port::COUNT);

pub(super) fn constants(plan: &Plan, spec: &Spec) -> String {
    let Plan { chunk, aligned_rows, row_sums, group_words, .. } = *plan;
    let (tile, unpadded) = (extents(plan.tile), pair(plan.unpadded));
    let (tensor_keys, tile_keys, finishes) =
        (keys(plan.tensor_keys), keys(plan.tile_keys), u8::from(plan.finishes));
    let most_columns = spec.most_columns().unwrap_or(MAX_ELEMENTS);
    let has_layout = u8::from(spec.has_scale_layout());
    let takes_group_ends = u8::from(spec.takes_group_ends());
    let arrays = table(Port::all().map(|port| (array(spec, port), port.to_string())));
    let demands = table(Port::all().zip(&plan.demands).map(|(port, own)| (demand(own), port.to_string())));
    let passes = table(PASSES.map(|pass| (sweep(plan.sweep(pass)), format!("{pass:?}").to_lowercase())));
    let symbols = symbols(plan);
    format!(
        "// A slot of the workspace holds one reduction's key, with 32 bits for an element's position.\n\
         static const uint64_t slot_size = {SLOT_BYTES}, most_ordered = {MAX_ORDERED_ELEMENTS};\n\
         static const uint64_t setup_threads = {SETUP_THREADS}, most_setup_blocks = {MAX_SETUP_BLOCKS};\n\
         static const uint64_t elements_per_setup_thread = {ELEMENTS_PER_SETUP_THREAD};\n\
         static const uint64_t most_looping_blocks = {MAX_LOOPING_BLOCKS}, most_grid_height = {MAX_GRID_HEIGHT};\n\
         // Aligned functions take whole chunks of a row, and rows in multiples of `aligned_rows`.\n\
         static const uint64_t chunk = {chunk}, aligned_rows = {aligned_rows};\n\
         // A tile's rows and columns, as the code sees them.\n\
         static const uint64_t tile[2] = {tile};\n\
         // No output has padding if the rows and columns are multiples of these.\n\
         static const uint64_t unpadded[2] = {unpadded};\n\
         // The workspace's f32s for each row, and its words for each group; 0 unless the kernel is grouped.\n\
         static const uint64_t row_sums = {row_sums}, group_words = {group_words};\n\
         static const uint64_t most_columns = {most_columns};\n\
         // Whether the scales are in another order than row-major, and whether a call ends with FINISH.\n\
         static const int has_layout = {has_layout}, finishes = {finishes};\n\
         // Whether a call may give groups of any sizes.\n\
         static const int takes_group_ends = {takes_group_ends};\n\
         static const keys_plan tensor_keys = {tensor_keys}, tile_keys = {tile_keys};\n\
         static const array_plan arrays[ARRAYS] = {{\n{arrays}}};\n\
         static const demand demands[ARRAYS] = {{\n{demands}}};\n\
         static const sweep passes[PASSES] = {{\n{passes}}};\n\
         static const char *const symbols[FUNCTIONS] = {{\n{symbols}}};\n"
    )
}

/// Initializers, each with a comment.
fn table(rows: impl IntoIterator<Item = (String, String)>) -> String {
    rows.into_iter()
        .map(|(row, comment)| format!("    {:<64}// {comment}\n", format!("{{{row}}}, ")))
        .collect()
}

fn pair<T: Display>([first, second]: [T; 2]) -> String {
    format!("{{{first}, {second}}}")
}

fn extents(tile: [Option<u64>; 2]) -> String {
    pair(tile.map(|extent| extent.map_or("WHOLE".to_owned(), |size| size.to_string())))
}

fn keys(Keys { count, is_ordered }: Keys) -> String {
    format!("{{{count}, {}}}", u8::from(is_ordered))
}

fn array(spec: &Spec, port: Port) -> String {
    let Some(own) = spec.placement(port).filter(|_| spec.ports().contains(&port)) else {
        return "PER_TENSOR, 0, 0, 0, {1, 1}, {1, 1}, {0, 0}".to_owned();
    };
    let size = |extent| if let Extent::Fixed(size) = extent { Some(size as u64) } else { None };
    format!(
        "PER_{}, {}, {}, {}, {}, {}, {}",
        own.per.name().to_uppercase(),
        own.entry_bits,
        u8::from(spec.writes(port)),
        u8::from(own.is_transposed),
        extents([own.tile.rows, own.tile.columns].map(size)),
        pair(own.order().padding),
        pair(own.ratio().unwrap_or_default().into()),
    )
}

fn demand(&Demand { element_bits, alignment, is_source }: &Demand) -> String {
    format!("{element_bits}, {alignment}, {}", u8::from(is_source))
}

fn sweep(sweep: Option<&Sweep>) -> String {
    let Some(&Sweep { footprint, takes, joins, .. }) = sweep else {
        return "NO_PASS, 0, 0, 0, 0, 0, 0, 0, 0, 0, ONE, ONE, 0".to_owned();
    };
    let Footprint { walk, chunks, threads, across, band, strip } = footprint;
    let (rule, across, least, most) = match across {
        Across::Fixed(across) => ("FIXED", across, 0, 0),
        Across::AtLeast(least) => ("AT_LEAST", least, 0, 0),
        Across::Row { warp, least, most } => ("WHOLE_ROW", warp, least, most),
    };
    let (walks_down, band) = (u8::from(walk == Walk::Down), band.unwrap_or(0));
    let (strip_threads, strip_columns) = strip.map_or((0, 0), |strip| (strip.threads, strip.columns));
    let takes = takes.map(|takes| format!("{takes:?}").to_uppercase()).join(", ");
    format!(
        "{rule}, {across}, {least}, {most}, {threads}, {chunks}, {walks_down}, {band}, {strip_threads}, \
         {strip_columns}, {takes}, {joins}"
    )
}

/// A line for the setup, one for each pass, and one for the finish.
fn symbols(plan: &Plan) -> String {
    let symbol = |entry: Entry| {
        if plan.entries().any(|own| own == entry) {
            format!("\"{}\",", entry.symbol())
        } else {
            "NULL,".into()
        }
    };
    let both =
        |pass| [Access::Aligned, Access::Any].map(|access| symbol(Entry::Pass(pass, access))).join(" ");
    let lines = [symbol(Entry::Setup)].into_iter().chain(PASSES.map(both)).chain([symbol(Entry::Finish)]);
    lines.map(|line| format!("    {line}\n")).collect()
}
