//! From the rotated values that a cast gives to the caller's output.

use narrowcast_ir::internal::{Axis, Port, Rotation, Step};

use super::block_shape::{Window, turned_rows};
use super::prepare::STRIP;
use super::writer::{PhaseWriter, Strided};

const VALUE_BYTES: usize = size_of::<f32>();

impl<'b> PhaseWriter<'b> {
    /// Runs a window's cast. If the kernel undoes a rotation, the cast is given an array for its
    /// values.
    pub fn unrotated(
        &self,
        axis: Axis,
        window: Window<'b>,
        cast: impl FnOnce(Option<Strided<'b>>),
    ) {
        let Some(rotation) = self.blocks.spec.signature.undone_rotation() else {
            return cast(None);
        };
        let values = self.room_for_values("values", window);
        cast(Some(values));
        if axis == Axis::Rows {
            self.unrotate_rows(rotation, window, values);
        } else {
            self.unrotate_columns(rotation, window, values);
        }
        self.run(Step::Narrow, window, |port| {
            (port == Port::Input).then_some(values)
        });
    }

    fn room_for_values(&self, name: &str, window: Window<'b>) -> Strided<'b> {
        self.scratch_matrix(
            name,
            window.room * VALUE_BYTES,
            window.columns * VALUE_BYTES,
        )
    }

    /// Works in place, and leaves a ragged last run as it is.
    fn unrotate_rows(&self, rotation: Rotation, window: Window<'b>, values: Strided<'b>) {
        let columns = window.columns.round_down(rotation.size);
        self.b.when(columns, || {
            self.run(Step::Unrotate, Window { columns, ..window }, |_| {
                Some(values)
            })
        });
    }

    fn unrotate_columns(&self, rotation: Rotation, window: Window<'b>, values: Strided<'b>) {
        let room = window.room.min(STRIP * turned_rows(&self.blocks.spec));
        window.each_strip(self.b.word(STRIP), |strip| {
            let piece = Window {
                room,
                ..strip.turned()
            };
            let upright = values.from(0, strip.left - window.left, 8 * VALUE_BYTES);
            let turned = self.room_for_values("turned", piece);
            self.transpose(turned, upright, (strip.rows, strip.columns), VALUE_BYTES);
            self.unrotate_rows(rotation, piece, turned);
            self.transpose(upright, turned, (piece.rows, piece.columns), VALUE_BYTES);
        });
    }
}
