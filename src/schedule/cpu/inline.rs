//! The work on one run of elements, as a fragment for a function that someone else is building.
//!
//! A short vector is filled up by starting over, which changes no reduction and fails no new guard.

use narrowcast_ir::internal::lane::{self, Program, Tier};
use narrowcast_ir::internal::{Axis, Level, Port, Registers, Step, Store, Target, Value as Lane};
use narrowcast_ir::{Dtype, Operation, Part};

use super::packing;
use super::reducer::Reducer;
use crate::loops::{BLOCK, Builder, F32, Function, I8, I64, Linkage, Scalar, Type, Value};
use crate::schedule::lanes::{Holder, Lanes};
use crate::schedule::order::LaneOrder;
use crate::schedule::stage::{frontier, reductions, uses_coordinates};
use crate::spec::Spec;
use crate::{Error, Result};

/// A run is padded to a multiple of this many lanes, which fills a vector of bytes.
pub(crate) const MIN_LANES: usize = 16;

/// How a fragment takes its operands and gives its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convention {
    /// Values and summaries fill whole 16-byte registers, and parts are addresses.
    Registers,
    /// Everything is a value of just its own size, and no memory is touched.
    #[cfg_attr(not(feature = "mlir"), allow(dead_code, reason = "it is MLIR's"))]
    Values,
}

/// What the caller gives for a run, in a code generator's values. A fragment is written after they
/// are checked.
#[derive(Clone, Debug)]
pub(crate) struct RunOperands<V> {
    pub length: usize,
    pub values: Vec<V>,
    pub parts: [Option<V>; Part::COUNT],
    /// Empty if the run is whole tiles.
    pub tile_summary: Vec<V>,
    pub tensor_summary: Vec<V>,
    /// The seed, and the first element's row and column.
    pub position: Option<[V; 3]>,
}

/// Which of the [`RunOperands`] some values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Values,
    Part(Part),
    Summary(Level),
    Position,
}

/// A function to be inlined, and the caller's values for its parameters.
pub(crate) struct Fragment<V> {
    pub function: Function,
    pub args: Vec<V>,
    /// The role of each parameter.
    #[cfg_attr(
        not(feature = "mlir"),
        allow(dead_code, reason = "only MLIR's side reads it")
    )]
    pub roles: Vec<Role>,
}

#[derive(Clone, Debug)]
pub(crate) struct Inline {
    pub spec: Spec,
    convention: Convention,
    program: Program,
    tiers: Vec<Tier>,
}

impl Inline {
    pub fn new(spec: &Spec, convention: Convention) -> Result<Self> {
        let target = Target {
            registers: Registers::VectorsWithoutTables,
            ..Target::default()
        };
        let step = Step::Main(Axis::Rows);
        if spec.only_step() != Some(step) || spec.is_grouped || !spec.signature.extras().is_empty()
        {
            let refusal = "a run inside your loop takes no work before the cast, inputs, outputs, search, sum, loop, column \
                output, scale layout or groups";
            return Err(Error::Choice(refusal.into()));
        }
        let recipe = &spec.signature.recipe;
        if recipe.fields().next().is_some() || recipe.outer_tiles().next().is_some() {
            return Err(Error::Choice(
                "a run inside your loop takes no outer tiles and no fields with `store`".into(),
            ));
        }
        let mut program = spec.stages(step, &target)?.legalized;
        let tiers = program.tiers();
        Ok(Self {
            spec: spec.clone(),
            convention,
            program,
            tiers,
        })
    }

    pub fn operation(&self) -> Operation {
        self.spec.signature.operation
    }

    pub fn reduces(&self, level: Level) -> bool {
        reductions(&self.program, level).next().is_some()
    }

    pub fn uses_position(&self) -> bool {
        uses_coordinates(&self.program)
    }

    /// How many tiles a run of this length lies in. If several, they are full and their width fills
    /// whole vectors.
    pub fn tiles(&self, length: usize) -> usize {
        self.spec.signature.recipe.tile().columns.count(length)
    }

    /// The types of a run's operands in one role.
    pub fn types(&self, role: Role, length: usize) -> Vec<Type> {
        match role {
            Role::Values => vec![self.wide_type(self.spec.signature.input, length)],
            Role::Part(_) if self.convention == Convention::Registers => vec![I64],
            Role::Part(part) => vec![self.part_type(part, length)],
            Role::Summary(level) => self
                .summarizers(&Builder::default(), level)
                .iter()
                .map(|own| own.ty)
                .collect(),
            Role::Position => vec![I64; 3],
        }
    }

    /// The ports that [`emit`](Self::emit) gives results for, in order.
    #[cfg_attr(
        not(feature = "mlir"),
        allow(dead_code, reason = "only MLIR's side reads it")
    )]
    pub fn results(&self) -> impl Iterator<Item = Port> {
        let ports = self
            .shared_stores()
            .chain(&self.tiers[0].stores)
            .map(|store| store.port);
        ports.filter(|&port| port == Port::Output || self.convention == Convention::Values)
    }

    /// The summary of no elements.
    pub fn empty_summary<V: Copy>(&self, level: Level) -> Result<Fragment<V>> {
        self.fragment(0, &[], |inline, b, _| {
            inline
                .summarizers(b, level)
                .into_iter()
                .map(Reducer::neutral)
                .collect()
        })
    }

    /// The summary of the elements in `so_far`, and then the run's.
    pub fn summarize<V: Copy>(
        &self,
        level: Level,
        run: &RunOperands<V>,
        so_far: &[V],
    ) -> Result<Fragment<V>> {
        let length = run.length;
        self.fragment(
            length,
            &[(Role::Summary(level), so_far), (Role::Values, &run.values)],
            |inline, b, given| {
                let elements = elements(given[1][0], length, length.next_power_of_two());
                let summarizers = inline.summarizers(b, level).into_iter().zip(given[0]);
                summarizers
                    .map(|(reducer, &earlier)| {
                        reducer.fold(earlier, reducer.partial(reducer.keys(elements)))
                    })
                    .collect()
            },
        )
    }

    pub fn merge<V: Copy>(&self, level: Level, earlier: &[V], later: &[V]) -> Result<Fragment<V>> {
        self.fragment(
            0,
            &[earlier, later].map(|summary| (Role::Summary(level), summary)),
            |inline, b, given| {
                let summarizers = inline.summarizers(b, level).into_iter().enumerate();
                summarizers
                    .map(|(at, reducer)| reducer.fold(given[0][at], given[1][at]))
                    .collect()
            },
        )
    }

    /// The operation on one run.
    pub fn emit<V: Copy>(&self, run: &RunOperands<V>) -> Result<Fragment<V>> {
        let position = run.position.as_ref().filter(|_| self.uses_position());
        let mut operands = vec![
            (Role::Values, &run.values[..]),
            (Role::Summary(Level::Tile), &run.tile_summary),
            (Role::Summary(Level::Tensor), &run.tensor_summary),
            (Role::Position, position.map_or(&[], |position| position)),
        ];
        operands.extend(
            Part::ALL
                .iter()
                .map(|&part| (Role::Part(part), run.parts[part as usize].as_slice())),
        );
        operands.retain(|(_, values)| !values.is_empty());
        self.fragment(run.length, &operands, |inline, b, given| {
            let given = operands
                .iter()
                .map(|&(role, _)| role)
                .zip(given.iter().map(|values| values.to_vec()))
                .collect();
            RunWriter {
                inline,
                b,
                length: run.length,
                given,
            }
            .write()
        })
    }

    /// Writes a fragment's function. `write` gets the parameters for each of the operands.
    fn fragment<V: Copy>(
        &self,
        length: usize,
        operands: &[(Role, &[V])],
        write: impl for<'b> FnOnce(&'b Self, &'b Builder, &[&[Value<'b>]]) -> Vec<Value<'b>>,
    ) -> Result<Fragment<V>> {
        let types: Vec<Vec<Type>> = operands
            .iter()
            .map(|&(role, _)| self.types(role, length))
            .collect();
        let b = Builder::default();
        let function = b.function(
            "run".into(),
            Linkage::Local,
            &types.concat(),
            |mut params| {
                let given: Vec<&[Value]> = types
                    .iter()
                    .filter_map(|own| params.split_off(..own.len()))
                    .collect();
                write(self, &b, &given)
            },
        )?;
        let roles = operands
            .iter()
            .zip(&types)
            .flat_map(|(&(role, _), own)| vec![role; own.len()])
            .collect();
        Ok(Fragment {
            function,
            args: operands
                .iter()
                .flat_map(|(_, values)| values.to_vec())
                .collect(),
            roles,
        })
    }

    fn wide_type(&self, dtype: Dtype, length: usize) -> Type {
        let ty = match dtype {
            Dtype::Bf16 => Type::of(Scalar::Bf16),
            Dtype::F16 => Type::of(Scalar::F16),
            _ => F32,
        };
        ty.by(if self.convention == Convention::Registers {
            length.next_multiple_of(BLOCK / ty.bytes())
        } else {
            length
        })
    }

    /// A run's share of a part: the packed bytes of its elements, or an integer for each tile or
    /// for the tensor.
    fn part_type(&self, part: Part, length: usize) -> Type {
        let bits = self.spec.entry_bits(Port::Part(part)) as usize;
        match self
            .spec
            .signature
            .definition()
            .part(part)
            .map_or(Level::Constant, |stored| stored.scope.level())
        {
            Level::Element => I8.by((length * bits).div_ceil(8)),
            Level::Tile => Type::int(bits).by(self.tiles(length)),
            Level::Tensor | Level::Constant => Type::int(bits),
        }
    }

    /// The reductions whose partials make up a summary.
    fn summarizers<'b>(&'b self, b: &'b Builder, level: Level) -> Vec<Reducer<'b>> {
        let lanes = if self.convention == Convention::Registers {
            BLOCK
        } else {
            1
        };
        reductions(&self.program, level)
            .map(|own| Reducer::new(b, &self.program, own, BLOCK).at_most(lanes))
            .collect()
    }

    /// The stores that belong to the tile or the tensor.
    fn shared_stores(&self) -> impl Iterator<Item = &Store> {
        self.program
            .stores
            .iter()
            .filter(|store| store.level < Level::Element)
    }
}

/// The bits of a run's first `length` values, in `lanes` lanes.
fn elements(values: Value, length: usize, lanes: usize) -> Value {
    values
        .cast(Type::int(values.ty.bits()))
        .slice(0, length)
        .slice(0, lanes)
}

/// Writes the operation on one run.
struct RunWriter<'b> {
    inline: &'b Inline,
    b: &'b Builder,
    length: usize,
    given: Vec<(Role, Vec<Value<'b>>)>,
}

impl<'b> RunWriter<'b> {
    fn given(&self, role: Role) -> &[Value<'b>] {
        self.given
            .iter()
            .find(|own| own.0 == role)
            .map_or(&[], |own| &own.1)
    }

    fn write(&self) -> Vec<Value<'b>> {
        let inline = self.inline;
        let [mut tiles, elements] = self.lanes();
        let mut results = Vec::new();
        for store in inline.shared_stores() {
            let codes = tiles.get(store.value);
            results.extend(self.give(
                store.port,
                codes.splat(if store.level == Level::Tile {
                    tiles.count
                } else {
                    1
                }),
            ));
        }
        for (store, codes) in inline.tiers[0].stores.iter().zip(self.first_right_tier(
            &inline.tiers,
            &tiles,
            &elements,
        )) {
            if store.port == Port::Output {
                let ty = inline.wide_type(inline.spec.signature.output, self.length);
                results.push(codes.slice(0, ty.lanes).cast(ty));
            } else {
                results.extend(self.give(
                    store.port,
                    self.packed(codes, inline.spec.entry_bits(store.port) as usize),
                ));
            }
        }
        results
    }

    /// Stores a part, or else returns it.
    fn give(&self, port: Port, value: Value<'b>) -> Option<Value<'b>> {
        let (Port::Part(part), Convention::Registers) = (port, self.inline.convention) else {
            return Some(value);
        };
        self.given(Role::Part(part))[0].store(value);
        None
    }

    /// The bytes of the run's codes, with zeros in the spare bits of the last.
    fn packed(&self, mut codes: Value<'b>, bits: usize) -> Value<'b> {
        if !(self.length * bits).is_multiple_of(8) {
            codes = codes
                & self
                    .b
                    .vector(codes.ty, |lane| -i64::from(lane < self.length));
        }
        packing::pack(LaneOrder::MEMORY, codes, bits)
            .cast(I8)
            .slice(0, (self.length * bits).div_ceil(8))
    }

    /// Lanes for the tiles and for the elements, which know the run's loads, reductions and
    /// coordinates.
    fn lanes(&self) -> [Lanes<'b>; 2] {
        let inline = self.inline;
        let program = &inline.program;
        let count = self.length.next_multiple_of(MIN_LANES);
        let mut known: Vec<(Lane, Value)> = Vec::new();
        for lane in program.values() {
            let value = match program[lane].op {
                lane::Op::Load(Port::Input, ..) => {
                    elements(self.given(Role::Values)[0], self.length, count)
                }
                lane::Op::Load(Port::Part(part), level, _) => self.read(part, level, count),
                _ => continue,
            };
            known.push((lane, value));
        }
        for level in [Level::Tensor, Level::Tile] {
            for (at, reduction) in reductions(program, level).enumerate() {
                let reducer = Reducer::new(self.b, program, reduction, BLOCK);
                let summary = self.given(Role::Summary(level)).get(at);
                known.push((
                    reduction,
                    summary
                        .map_or_else(|| self.reduce(reducer), |&partial| reducer.result(partial)),
                ));
            }
        }
        [inline.tiles(self.length), count].map(|count| {
            let mut lanes = Lanes::new(self.b, program, Holder::Vectors(LaneOrder::MEMORY), count);
            known
                .iter()
                .for_each(|&(lane, value)| lanes.set(lane, value));
            // A run is its own origin.
            if let &[seed, row, column] = self.given(Role::Position) {
                lanes.set_seed(seed, column);
                lanes.set_position(row, column);
            }
            lanes
        })
    }

    /// A part's entries. Those of elements fill `count` lanes.
    fn read(&self, part: Part, level: Level, count: usize) -> Value<'b> {
        let inline = self.inline;
        let given = self.given(Role::Part(part))[0];
        let is_address = inline.convention == Convention::Registers;
        let entries = if is_address {
            given.load(inline.part_type(part, self.length))
        } else {
            given
        };
        if level < Level::Element {
            return entries;
        }
        let bits = inline.spec.entry_bits(Port::Part(part)) as usize;
        let bytes = entries.slice(0, count * bits / 8);
        if bits < 8 {
            packing::unpack(bytes, bits)
        } else {
            bytes.cast(Type::int(bits))
        }
    }

    /// The result for each of the run's tiles, which are whole.
    fn reduce(&self, reducer: Reducer<'b>) -> Value<'b> {
        let count = self.inline.tiles(self.length);
        let width = self.length / count;
        let tiles = elements(self.given(Role::Values)[0], self.length, self.length).pieces(width);
        let keys = |tile: &Value<'b>| reducer.keys(tile.slice(0, width.next_power_of_two()));
        if let [only] = &tiles[..] {
            return reducer.across_lanes(keys(only));
        }
        let partials: Vec<Value> = tiles
            .iter()
            .map(|tile| reducer.partial(keys(tile)))
            .collect();
        let groups = partials
            .chunks(reducer.ty.lanes)
            .map(|group| reducer.results(|tile| group[tile % group.len()]));
        Value::concat(groups).slice(0, count)
    }

    /// The codes of each of the elements' stores, from the first tier whose guards hold.
    fn first_right_tier(
        &self,
        tiers: &[Tier],
        tiles: &Lanes<'b>,
        elements: &Lanes<'b>,
    ) -> Vec<Value<'b>> {
        let program = &self.inline.program;
        let (tier, slower) = tiers.split_first().expect("the last tier has no guards");
        let fast = || {
            let mut tiles = tiles.clone();
            let mut elements = elements.clone();
            // The tiles' guards come first, so that the elements need not outlive their results.
            let (own, shared): (Vec<Lane>, Vec<Lane>) = tier
                .guard_masks
                .iter()
                .partition(|&&mask| program[mask].level == Level::Element);
            let filled = |mask: Value<'b>| {
                if mask.ty.lanes == 1 {
                    mask
                } else {
                    mask.slice(0, MIN_LANES)
                }
            };
            self.b.bail(&Vec::from_iter(
                shared.into_iter().map(|mask| filled(tiles.get(mask))),
            ));

            let roots = tier
                .stores
                .iter()
                .map(|store| store.value)
                .chain(own.clone())
                .collect();
            let width = elements.count / tiles.count;
            for lane in frontier(program, roots, Level::Tile, |_| true) {
                let values = tiles.get(lane);
                let of_tile = |tile: usize| {
                    values
                        .permute(vec![tile; 8 * BLOCK / values.ty.bits()])
                        .slice(0, width)
                };
                elements.set(
                    lane,
                    if values.ty.lanes == 1 {
                        values
                    } else {
                        Value::concat((0..tiles.count).map(of_tile))
                    },
                );
            }
            let codes = elements.results(tier);
            self.b.bail(&Vec::from_iter(
                own.into_iter().map(|mask| elements.get(mask)),
            ));
            codes
        };
        if slower.is_empty() {
            fast()
        } else {
            self.b
                .guarded(fast, || self.first_right_tier(slower, tiles, elements))
        }
    }
}
