//! The look of the tables that commands print.

use comfy_table::{Row, Table, presets};

/// Columns two spaces apart, with no rules, so that `grep` and `awk` can read the rows.
pub(super) fn plain_table(header: impl Into<Row>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
}
