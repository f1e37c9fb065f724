//! The functions on whole arrays: a block's operation, and a row's sums.

use narrowcast_ir::internal::lane::{self, Fold, Program};
use narrowcast_ir::internal::{Axis, Level, Port, RUNNING_SUMS, Scope};
use narrowcast_ir::{Extent, Operation, Tile};

use super::arrays::{Arrays, ports_read};
use super::pieces::position;
use super::{Field, Head, Item, Kind, Purpose, Routine, Source, rank, routine, scalar_lanes};
use crate::Result;
use crate::loops::{ARRAY, Builder, F32, I32, I64, Loop, Op, Type, Value};
use crate::schedule::inlined::Inlined;
use crate::schedule::nest::{Machine, Nest, widened};
use crate::schedule::stage::{reductions, uses_coordinates};
use crate::spec::common_multiple;

impl Source {
    /// The scope that a block's nest takes, and the block's shape, which has whole runs.
    fn block_shape(&self) -> (Scope, Tile) {
        let definition = self.definition();
        let tiling = &definition.tiling;
        let scope = if self.needs_whole_tensor() {
            Scope::Tensor
        } else {
            tiling.outermost()
        };
        let mut shape = tiling.shape(scope);
        if let (Some(rotation), Extent::Fixed(width)) = (definition.rotations[0], shape.columns) {
            shape.columns = common_multiple(width, rotation.size).into();
        }
        (scope, shape)
    }

    pub(super) fn block(&self, inlined: &Inlined) -> Result<Routine> {
        let spec = &inlined.spec;
        let signature = &spec.signature;
        let (scope, shape) = self.block_shape();
        let mut program = inlined.cast.clone();
        program
            .stores
            .retain(|store| signature.scope_of(store.port) >= scope);
        let is_swept = |fold, own| own >= scope && !self.goes_by_rows(fold != Fold::Max, own);
        let unswept = &program.pruned();
        let nest = Nest::of_scope(
            signature,
            (Axis::Rows, scope),
            unswept.with_sweeps(is_swept),
        )?;
        let program = &nest.program;
        // Summaries know these by their terms, which a sweep may have changed.
        let summarized = Vec::from_iter(reductions(unswept, Level::Tensor).filter(
            |&lane| matches!(unswept[lane].op, lane::Op::Reduce(fold, own) if !is_swept(fold, own)),
        ));

        let read = ports_read(inlined.prepare.iter().chain([program]));
        let beside_x = inlined.prepare.iter().flat_map(|own| &own.stores[1..]);
        let mut written = Vec::from_iter(
            program
                .stores
                .iter()
                .chain(beside_x)
                .map(|store| store.port),
        );
        written.sort_by_key(|&port| rank(port));
        let open_sides = ["rows", "columns"]
            .into_iter()
            .zip(shape.sides())
            .filter(|own| own.1 == Extent::Whole);
        let summaries = self.summaries_for(unswept, &summarized);
        let is_random = uses_coordinates(program);

        let verb = match signature.operation {
            Operation::Quantize => "Quantizes",
            Operation::Dequantize => "Dequantizes",
            _ => "Quantizes and dequantizes",
        };
        let place = if is_random {
            " `row` and `column` are those of its first element."
        } else {
            ""
        };
        let doc = format!(
            "{verb} a block of {shape} elements. Each array is that of a tensor of this shape.{place}"
        );
        let name = format!("{}_block", signature.operation.name().replace('-', "_"));
        let head = Head::new(name, Purpose::Block, doc)
            .takes(
                read.iter()
                    .map(|&port| self.array_param(spec, shape, port, false)),
            )
            .takes(open_sides.map(|(name, _)| Item::Value(Field::number(name, Scope::Tensor))))
            .takes(
                summaries
                    .iter()
                    .map(|summary| Item::record(&self.summary_record(summary))),
            )
            .takes(position().into_iter().filter(|_| is_random))
            .takes(
                written
                    .iter()
                    .map(|&port| self.array_param(spec, shape, port, true)),
            );

        let b = &Builder::default();
        routine(b, head, |given| {
            let mut given = given.iter();
            let mut params =
                Vec::from_iter(read.iter().copied().zip(given.by_ref().map(|own| own[0])));
            let mut next = || *given.next().expect("the head has the parameter");
            let extent = shape
                .sides()
                .map(|side| side.fixed().map_or_else(|| next()[0], |side| b.word(side)));
            let mut keys = scalar_lanes(b, unswept);
            for summary in &summaries {
                self.supply_summary((unswept, &mut keys), summary, next());
            }
            let mut lanes = scalar_lanes(b, program);
            for (root, &lane) in nest.tensor_roots().zip(&summarized) {
                lanes.set(root, keys.get(lane));
            }
            let [seed, row, column] =
                [(); 3].map(|()| if is_random { next()[0] } else { b.word(0) });
            lanes.set_seed(seed, column);
            params.extend(written.iter().map(|&port| (port, next()[0])));
            let arrays = Arrays {
                source: self,
                spec,
                extent,
                params,
            };
            if let Some(prepare) = &inlined.prepare {
                store_outputs(&arrays, prepare);
            }

            let instance = |left, width| {
                let machine = Instance {
                    arrays: &arrays,
                    inlined,
                    left,
                    origin: [row, column],
                };
                nest.write(&machine, lanes.clone(), [extent[0], width]);
            };
            match nest.tiling.shape(scope).columns {
                Extent::Fixed(width) if shape.columns != width.into() => {
                    b.range(0, extent[1], width)
                        .rolled()
                        .each(|left| instance(left, b.word(width)));
                }
                _ => instance(b.word(0), extent[1]),
            }
            Vec::new()
        })
    }

    /// For each `row_sum`, a function that gives it in the order of [`RUNNING_SUMS`].
    pub(super) fn row_sums(&self) -> Result<Vec<Routine>> {
        let spec = &self.quantize.spec;
        let row_sum = |(number, terms): (usize, &Program)| {
            let mut ports = ports_read([terms]);
            ports.extend((!ports.contains(&Port::RowLength)).then_some(Port::RowLength));
            let param =
                |&port: &Port| self.array_param(spec, Tile::new(1, Extent::Whole), port, false);
            let head = Head::new(
                format!("sum_row_{number}"),
                Purpose::RowSum,
                format!("A whole row's `row_sum_{number}`."),
            )
            .takes(ports.iter().map(param))
            .gives(Item::Value(Field::new("sum", Kind::Float, Scope::Row)));
            let b = &Builder::default();
            routine(b, head, |given| {
                let length = given[given.len() - 1][0].unsigned(I64);
                let arrays = Arrays {
                    source: self,
                    spec,
                    extent: [b.word(1), length],
                    params: ports.iter().copied().zip(given.concat()).collect(),
                };
                let sums = b.op(Op::Array(F32, RUNNING_SUMS), &[], ARRAY);
                let add_to = |sum: Value<'_>, term| sum.store(sum.load(I32).add_floats(term));
                b.range(0, RUNNING_SUMS, 1)
                    .rolled()
                    .each(|at| (sums + at).store(b.value(I32, 0)));
                b.range(0, length, 1).rolled().each(|column| {
                    let term = arrays
                        .lanes_at(terms, [b.word(0), column])
                        .get(terms.stores[0].value);
                    add_to(sums + column % RUNNING_SUMS, term);
                });
                b.range(0, RUNNING_SUMS.ilog2(), 1).rolled().each(|round| {
                    let half = b.word(RUNNING_SUMS / 2) >> round;
                    b.range(0, half, 1)
                        .rolled()
                        .each(|low| add_to(sums + low, (sums + (low + half)).load(I32)));
                });
                vec![sums.load(I32)]
            })
        };
        self.quantize
            .row_terms
            .iter()
            .enumerate()
            .map(row_sum)
            .collect()
    }
}

/// Stores the outputs that the work before the cast has for each element.
fn store_outputs<'b>(arrays: &Arrays<'b>, prepare: &'b Program) {
    let outputs = &prepare.stores[1..];
    if outputs.is_empty() {
        return;
    }
    let [rows, columns] = arrays
        .extent
        .map(|length| length.b.range(0, length, 1).rolled());
    rows.each(|row| {
        columns.each(|column| {
            let mut lanes = arrays.lanes_at(prepare, [row, column]);
            for store in outputs {
                arrays.write(
                    store.port,
                    arrays.offset(store.port, [row, column]),
                    lanes.get(store.value),
                );
            }
        })
    });
}

/// One instance of the nest's scope, within a block.
struct Instance<'a, 'b> {
    arrays: &'a Arrays<'b>,
    inlined: &'b Inlined,
    /// The instance's first column in the block.
    left: Value<'b>,
    /// The row and column of the block's first element in the tensor.
    origin: [Value<'b>; 2],
}

impl<'b> Instance<'_, 'b> {
    fn in_block(&self, port: Port, offset: Value<'b>) -> Value<'b> {
        offset + self.arrays.offset(port, [offset.b.word(0), self.left])
    }

    /// The row and column in the block of the input's entry at an offset from the instance's first.
    fn element(&self, offset: Value<'b>) -> [Value<'b>; 2] {
        let [rows, columns] = self.arrays.extent;
        let offset = self.in_block(Port::Input, offset);
        if rows.operand().constant() == Some(1) {
            [offset.b.word(0), offset]
        } else {
            [offset / columns, offset % columns]
        }
    }

    /// The code of an element's `x`, before any rotation.
    fn x(&self, element: [Value<'b>; 2], ty: Type) -> Value<'b> {
        match &self.inlined.prepare {
            Some(program) => self
                .arrays
                .lanes_at(program, element)
                .get(program.stores[0].value),
            None => self
                .arrays
                .read(Port::Input, self.arrays.offset(Port::Input, element), ty),
        }
    }
}

impl<'b> Machine<'b> for Instance<'_, 'b> {
    fn lanes(&self) -> usize {
        1
    }

    fn pitch(&self) -> usize {
        1
    }

    fn allocate(&self, words: usize) -> Value<'b> {
        self.left.b.op(Op::Array(I32, words), &[], ARRAY)
    }

    fn steps(&self, port: Port) -> [Value<'b>; 2] {
        self.arrays.steps(port)
    }

    fn gather(&self, port: Port, offset: Value<'b>, ty: Type) -> Value<'b> {
        if self.stages(port) {
            self.x(self.element(offset), ty)
        } else {
            self.arrays.read(port, self.in_block(port, offset), ty)
        }
    }

    fn scatter(&self, port: Port, offset: Value<'b>, value: Value<'b>) {
        self.arrays.write(port, self.in_block(port, offset), value);
    }

    /// Only an `x` that takes work is worth keeping.
    fn stages(&self, port: Port) -> bool {
        port == Port::Input && (self.inlined.prepare.is_some() || self.inlined.rotate.is_some())
    }

    /// Rotates each run that has some of the entries. A row's ragged end stays as it is.
    fn stage(
        &self,
        _: Port,
        (first, count, ty): (Value<'b>, Value<'b>, Type),
        to: Value<'b>,
    ) -> Value<'b> {
        let b = first.b;
        let Some(size) = self.inlined.rotate.as_ref().map(Program::run) else {
            return b.word(0);
        };
        let source = self.arrays.source;
        let x_type = source.definition().x_type;
        let [row, start] = self.element(first);
        let end = start + count;
        b.range(start.round_down(size), end, size).each(|left| {
            let run = b.op(Op::Array(F32, size), &[], ARRAY);
            let length = match self.arrays.extent[1] {
                columns if columns.operand().constant().is_some() => b.word(size),
                columns => (columns - left).min(size),
            };
            b.range(0, length, 1).each(|place| {
                (run + place).store(source.widened(self.x([row, left + place], ty), x_type));
            });
            b.when(length.is(size), || {
                b.effect(Op::Call("rotate".into()), &[run])
            });
            b.range(left.max(start), (left + size).min(end), 1)
                .each(|column| {
                    let code = source.narrowed((run + (column - left)).load(I32), x_type);
                    (to + (column - start)).store(widened(code));
                });
        });
        count
    }

    fn corner(&self) -> [Value<'b>; 3] {
        let [row, column] = self.origin;
        [row, row >> 32, column + self.left].map(|coordinate| coordinate.unsigned(I32))
    }

    fn innermost(&self, own: Loop<'b>) -> Loop<'b> {
        own
    }
}
