//! The loops over the members of a frame's instance, and the staging of its elements.

use narrowcast_ir::Extent;
use narrowcast_ir::internal::lane::{self, Op};
use narrowcast_ir::internal::{Port, Scope, Store, Value as Lane};

use super::Writer;
use super::frame::{Array, Frame, widened};
use crate::loops::{Type, Value};

/// How many elements of a row are staged at once, in a tile that is too large to hold. No row of a
/// sum in pairs is longer.
const STRIP: usize = 128;

pub(super) type State<'b> = Vec<Value<'b>>;

impl<'b> Writer<'_, 'b> {
    /// The scope of a frame's members.
    pub fn inner(&self, frame: &Frame) -> Scope {
        self.nest.tiling.inner(frame.scope)
    }

    /// Hands `body` each row of members, as a frame that is one member high.
    pub fn each_row(
        &self,
        frame: &Frame<'b>,
        state: State<'b>,
        body: impl FnOnce(&Frame<'b>, State<'b>) -> State<'b>,
    ) -> State<'b> {
        let tiling = &self.nest.tiling;
        let [outer, inner] = [frame.scope, self.inner(frame)].map(|scope| tiling.shape(scope));
        let Some(height) = inner.rows.fixed().filter(|_| outer.rows != inner.rows) else {
            return body(frame, state);
        };
        let across = outer.in_units_of(inner).columns.size(1);
        self.b
            .range(0, frame.extent[0].div_ceil(height), 1)
            .rolled()
            .fold(&state, |number, state| {
                let mut row = self.advanced(frame, number * (across * self.machine.pitch()));
                row.offset[0] = frame.offset[0] + number * height;
                row.extent[0] = side_from(frame.extent[0], number * height, height);
                body(&row, state.to_vec())
            })
    }

    /// Hands `body` each member of a row, and the bytes of a word for each member before it in its
    /// strip. `roots` are what the members compute.
    pub fn each_in_row(
        &self,
        row: &Frame<'b>,
        (roots, state): (&[Lane], State<'b>),
        body: impl FnOnce(&mut Frame<'b>, Value<'b>, State<'b>) -> State<'b>,
    ) -> State<'b> {
        if self.inner(row) != Scope::Element || self.nest.tiling.is_held(row.scope) {
            return self.each_member(row, state, body);
        }
        self.b
            .range(0, row.extent[1], STRIP)
            .rolled()
            .fold(&state, |left, state| {
                let mut strip = row.clone();
                strip.offset[1] = row.offset[1] + left;
                strip.extent[1] = (row.extent[1] - left).min(STRIP);
                for load in self.unstaged(&strip, roots) {
                    let address = self.machine.allocate(STRIP);
                    self.stage_row(&strip, load, address);
                    self.add_staged(&mut strip, load, address);
                }
                self.each_member(&strip, state.to_vec(), body)
            })
    }

    fn each_member(
        &self,
        row: &Frame<'b>,
        state: State<'b>,
        body: impl FnOnce(&mut Frame<'b>, Value<'b>, State<'b>) -> State<'b>,
    ) -> State<'b> {
        let scope = self.inner(row);
        let [outer, inner] = [row.scope, scope].map(|scope| self.nest.tiling.shape(scope).columns);
        let width = match inner {
            Extent::Fixed(width) if outer != inner => width,
            _ => {
                return body(
                    &mut Frame {
                        scope,
                        ..row.clone()
                    },
                    self.b.word(0),
                    state,
                );
            }
        };
        let pitch = self.machine.pitch();
        // The index counts bytes, so that it addresses an array of the members as it is.
        let members = self
            .b
            .range(0, row.extent[1].div_ceil(width) * pitch, pitch);
        let members = if scope == Scope::Element {
            self.machine.innermost(members)
        } else {
            members.rolled()
        };
        members.fold(&state, |bytes, state| {
            let left = bytes / pitch * width;
            let mut member = Frame {
                scope,
                ..self.advanced(row, bytes)
            };
            member.offset[1] = row.offset[1] + left;
            member.extent[1] = side_from(row.extent[1], left, width);
            body(&mut member, bytes, state.to_vec())
        })
    }

    /// The frame with its arrays moved on by some members, which take `bytes` if each has a word.
    fn advanced(&self, frame: &Frame<'b>, bytes: Value<'b>) -> Frame<'b> {
        let members = self.inner(frame);
        let mut moved = frame.clone();
        for array in moved
            .arrays
            .iter_mut()
            .filter(|array| array.scope >= members)
        {
            array.address = array.address + bytes * self.count(members, array.scope);
        }
        moved
    }

    pub fn is_held_tile(&self, frame: &Frame) -> bool {
        frame.scope == Scope::Tile && self.nest.tiling.is_held(Scope::Tile)
    }

    /// Copies the array that holds a value for each of a tile's elements to a port's array.
    pub fn unstage(&self, frame: &Frame<'b>, Store { port, value, .. }: Store) {
        self.each_row(frame, Vec::new(), |row, state| {
            let from = row
                .array_of(value)
                .expect("the value has been kept")
                .address;
            let first = self.entry(row.offset, port);
            let done = self.machine.unstage(port, (first, row.extent[1]), from);
            self.b
                .range(done, row.extent[1], 1)
                .rolled()
                .each(|column| {
                    let word = self.word_at(from + column * self.machine.pitch());
                    self.machine
                        .scatter(port, first + column * self.machine.steps(port)[1], word);
                });
            state
        });
    }

    /// Stages the elements that `roots` read, if the frame is a tile that can be held.
    pub fn stage_tile(&self, frame: &mut Frame<'b>, roots: &[Lane]) {
        if !self.is_held_tile(frame) {
            return;
        }
        for load in self.unstaged(frame, roots) {
            let number = self.add_array(frame, Scope::Element);
            self.each_row(frame, Vec::new(), |row, state| {
                self.stage_row(row, load, row.arrays[number].address);
                state
            });
            let address = frame.arrays.remove(number).address;
            self.add_staged(frame, load, address);
        }
    }

    fn unstaged(&self, frame: &Frame, roots: &[Lane]) -> Vec<Lane> {
        let mut loads = self.needed(frame, roots);
        loads.retain(|&lane| {
            self.port_of(lane)
                .is_some_and(|port| self.machine.stages(port))
                && self.scope_of(lane) == Scope::Element
                && !frame.has(lane)
        });
        loads
    }

    fn port_of(&self, lane: Lane) -> Option<Port> {
        if let Op::Load(port, ..) = self.nest.program[lane].op {
            Some(port)
        } else {
            None
        }
    }

    fn stage_row(&self, row: &Frame<'b>, load: Lane, to: Value<'b>) {
        let port = self.port_of(load).expect("only a load is staged");
        let ty = Type::from(self.nest.program[load].ty);
        let first = self.entry(row.offset, port);
        let done = self.machine.stage(port, (first, row.extent[1], ty), to);
        if done.operand() == row.extent[1].operand() {
            return;
        }
        let step = self.machine.steps(port)[1];
        self.b
            .range(done, row.extent[1], 1)
            .rolled()
            .each(|column| {
                let code = self.machine.gather(port, first + column * step, ty);

                (to + column * self.machine.pitch()).store_aligned(widened(code), 4);
            });
    }

    /// A staged word is also the value of a bf16, which the program makes by joining it to zeros.
    fn add_staged(&self, frame: &mut Frame<'b>, load: Lane, address: Value<'b>) {
        let program = &self.nest.program;
        let is_widened = |&lane: &Lane| {
            matches!((&program[lane].op, &program[lane].args[..]), (Op::Join, &[low, high])
                if high == load && program[low].op == Op::Const(lane::Type::I16, 0))
        };
        let holders = program.values().filter(is_widened).chain([load]);
        frame.arrays.extend(holders.map(|lane| Array {
            holds: Some(lane),
            scope: Scope::Element,
            address,
        }));
    }
}

/// The side of the member that begins at `start` of `length`, which is `full` but at a ragged edge.
fn side_from<'b>(length: Value<'b>, start: Value<'b>, full: usize) -> Value<'b> {
    match length.operand().constant() {
        Some(length) if (length as usize).is_multiple_of(full) => start.b.word(full),
        _ => (length - start).min(full),
    }
}
