//! Casts a window to or from the caller's array of ggml's blocks.

use narrowcast_ir::internal::{Axis, Port, Step};

use super::block_shape::Window;
use super::fits::Arrays;
use super::writer::PhaseWriter;
use crate::layout::{BLOCKS, BlockLayout};
use crate::loops::Value;
use crate::schedule::blocks::{pack, unpack};

impl<'b> PhaseWriter<'b> {
    /// Casts a window of whole blocks, with its parts in scratch memory.
    pub fn cast_in_blocks(&self, layout: &BlockLayout, window: Window<'b>, mut arrays: Arrays<'b>) {
        let spec = &self.blocks.spec;
        let step = Step::Main(Axis::Rows);
        let mut firsts = Vec::new();
        for member in layout.members {
            let port = Port::Part(member.part(&spec.signature.recipe));
            let array = self.room_for(step, port, window);
            firsts.push(array.start);
            arrays.push((port, array));
        }
        let own = |port| arrays.iter().find(|own| own.0 == port).map(|own| own.1);
        let widest = self.blocks.target.register_bytes;
        if spec.writes(BLOCKS) {
            self.run(step, window, own);
            self.each_block(layout, window, &firsts, |block, members| {
                pack(layout, block, members, widest)
            });
        } else {
            self.each_block(layout, window, &firsts, |block, members| {
                unpack(layout, block, members, widest)
            });
            self.run(step, window, own);
        }
    }

    /// Hands `visit` the address of each of the caller's blocks, and those of its members' entries,
    /// which follow each other from `firsts` on.
    fn each_block(
        &self,
        layout: &BlockLayout,
        window: Window<'b>,
        firsts: &[Value<'b>],
        visit: impl FnOnce(Value<'b>, &[Value<'b>]),
    ) {
        let grid = window.in_units_of(layout.placement().tile);
        let blocks = self
            .callers(BLOCKS)
            .from(grid.top, grid.left, 8 * layout.bytes());
        self.b.range(0, grid.rows, 1).fold(firsts, |row, members| {
            let start = blocks.row(row);
            let end = start + grid.columns * layout.bytes();
            self.b
                .range(start, end, layout.bytes())
                .rolled()
                .fold(members, |block, members| {
                    visit(block, members);
                    let pairs = members.iter().zip(layout.members);
                    pairs
                        .map(|(&address, member)| address + member.bytes())
                        .collect()
                })
        });
    }
}
