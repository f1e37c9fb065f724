//! Computes pieces of values on demand, depth first, and moves those that a hot loop does not
//! change in front of it.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, InstBuilder};
use narrowcast_ir::internal::lane;

use super::registers::{byte_sources, clif_types, register_count, scalar_type, vector_type};
use super::{Computed, HotLoop, Piece, Storage, Translator};
use crate::loops::{Atom, BLOCK, Binary, Inst, Op, Operand};

fn forms(operand: Operand) -> impl Iterator<Item = Storage> {
    (0..register_count(operand.ty)).map(move |register| match operand.ty.lanes {
        1 => Storage::Scalar,
        _ => Storage::Register(register),
    })
}

impl<'a> Translator<'a, '_> {
    /// Gives variables their registers.
    pub(super) fn bind(&mut self, operands: &[Operand], values: &[ir::Value]) {
        let mut values = values.iter();
        for &operand in operands {
            let variable = operand.variable().expect("only variables are defined");
            self.repeats[variable] = Some(register_count(operand.ty) == 1);
            for (form, &value) in forms(operand).zip(&mut values) {
                self.remember((variable, form), value.into());
            }
        }
    }

    /// Notes a pure instruction, which is emitted when its result is needed.
    pub(super) fn pass(&mut self, inst: &Inst) {
        let result = inst.results[0];
        let variable = result.variable().expect("only variables are defined");
        let args_repeat = inst.args.iter().all(|&arg| self.does_repeat(arg));
        let per_register = 8 * BLOCK / result.ty.bits();
        self.repeats[variable] = Some(match &inst.op {
            Op::Compare(_) => args_repeat,
            _ if register_count(result.ty) == 1 => true,
            Op::Shuffle(positions) => positions
                .iter()
                .zip(&positions[per_register..])
                .all(|(first, later)| first == later),
            Op::Splat | Op::Bitcast | Op::Binary(_) | Op::Select | Op::Lane(_) => args_repeat,
            _ => false,
        });
        if let (&Op::Stack(bytes), Some((slot, value))) = (&inst.op, self.stack) {
            let size = &mut self.b.func.sized_stack_slots[slot].size;
            let offset = std::mem::replace(size, *size + bytes.next_multiple_of(BLOCK) as u32);
            self.remember(
                (variable, Storage::Scalar),
                Computed {
                    value,
                    offset: offset as i32,
                },
            );
        }
    }

    fn does_repeat(&self, operand: Operand) -> bool {
        operand
            .variable()
            .is_none_or(|variable| self.repeats[variable] == Some(true))
    }

    fn remember(&mut self, piece: Piece, computed: Computed) {
        self.computed.insert(piece, computed);
        self.history.push(piece);
    }

    fn definition(&self, operand: Operand) -> Option<&'a Inst> {
        self.definitions[operand.variable()?]
    }

    /// The piece's key, unless it is a constant, which is written out for each use.
    pub(super) fn key(&self, operand: Operand, form: Storage) -> Option<Piece> {
        if self
            .definition(operand)
            .is_some_and(|inst| matches!(inst.op, Op::Vector(_)))
        {
            return None;
        }
        let is_first = form != Storage::Scalar && self.does_repeat(operand);
        Some((
            operand.variable()?,
            if is_first { Storage::Register(0) } else { form },
        ))
    }

    fn find(&self, piece: Piece) -> Option<Computed> {
        self.computed
            .get(&piece)
            .or_else(|| self.hot.as_ref()?.invariants.get(&piece))
            .copied()
    }

    /// Computes all of a value now. Before a loop a scalar leaves its vector register, which the
    /// loop may need.
    pub(super) fn settle(&mut self, operand: Operand, is_before_loop: bool) {
        if operand.ty.lanes > 1 {
            for form in forms(operand) {
                if self.key(operand, form).is_some() {
                    self.piece(operand, form);
                }
            }
        } else if is_before_loop {
            self.piece(operand, Storage::Scalar);
            self.key(operand, Storage::Register(0))
                .map(|piece| self.computed.remove(&piece));
        } else {
            self.piece(operand, self.home(operand));
        }
    }

    /// The values' registers, in the types that [`clif_types`] gives.
    pub(super) fn all_pieces(&mut self, operands: &[Operand]) -> Vec<ir::Value> {
        let mut values = Vec::new();
        for &operand in operands {
            for (form, ty) in forms(operand).zip(clif_types(operand.ty)) {
                let computed = self.piece(operand, form);
                let value = self.with_offset(computed);
                values.push(self.cast(value, ty));
            }
        }
        values
    }

    pub(super) fn scalar(&mut self, operand: Operand) -> ir::Value {
        let computed = self.piece(operand, Storage::Scalar);
        self.with_offset(computed)
    }

    pub(super) fn with_offset(&mut self, Computed { value, offset }: Computed) -> ir::Value {
        if offset == 0 {
            return value;
        }
        let offset = self.b.ins().iconst(I64, i64::from(offset));
        self.b.ins().iadd(value, offset)
    }

    pub(super) fn piece(&mut self, operand: Operand, form: Storage) -> Computed {
        if let Some(computed) = self.key(operand, form).and_then(|piece| self.find(piece)) {
            return computed;
        }
        // An explicit stack, since a recipe's longest chain of operations is up to its author. A
        // piece is on it twice: first to ask for what it needs, and then, with those, to be computed.
        let mut pending = std::mem::take(&mut self.pending);
        pending.push((operand, form, None));
        while let Some((operand, form, needs)) = pending.pop() {
            let Some(piece) = self.missing(operand, form) else {
                continue;
            };
            let Some(needs) = needs else {
                let needs = self.needs(operand, piece.1);
                let own = pending.len();
                pending.push((operand, form, None));
                pending.extend(
                    needs
                        .iter()
                        .rev()
                        .map(|&(operand, form)| (operand, form, None)),
                );
                pending[own].2 = Some(needs);
                continue;
            };
            self.compute(operand, piece, &needs);
            if let (Some(hot), Storage::Register(register), 32) =
                (&self.hot, piece.1, operand.ty.bits())
                && (register + 1) % hot.abreast != 0
                && register + 1 < register_count(operand.ty)
            {
                pending.push((operand, Storage::Register(register + 1), None));
            }
        }
        self.pending = pending;
        self.fetch(operand, form)
    }

    fn missing(&self, operand: Operand, form: Storage) -> Option<Piece> {
        self.key(operand, form)
            .filter(|&piece| self.find(piece).is_none())
    }

    /// Returns a piece that is a constant or has already been computed.
    fn fetch(&mut self, operand: Operand, form: Storage) -> Computed {
        if let Some(computed) = self.key(operand, form).and_then(|piece| self.find(piece)) {
            return computed;
        }
        let ty = vector_type(operand.ty);
        Computed::from(match (operand.atom, form, self.definition(operand)) {
            (Atom::Constant(number), Storage::Scalar, _) => self
                .b
                .ins()
                .iconst(scalar_type(operand.ty), operand.ty.unsigned(number) as i64),
            (Atom::Constant(number), ..) => self.constant_lanes(ty, |_| number),
            (
                _,
                Storage::Register(register),
                Some(Inst {
                    op: Op::Vector(lanes),
                    ..
                }),
            ) => {
                let first = register * ty.lane_count() as usize;
                self.constant_lanes(ty, |lane| lanes[(first + lane) % lanes.len()])
            }
            _ => unreachable!("{operand} is used before it is computed"),
        })
    }

    /// Where a scalar is first computed. Lane operations and reductions use vector registers.
    fn home(&self, scalar: Operand) -> Storage {
        let is_in_lanes = self
            .definition(scalar)
            .is_some_and(|inst| matches!(inst.op, Op::Lane(_) | Op::ReduceMax));
        if is_in_lanes && self.missing(scalar, Storage::Scalar).is_some() {
            Storage::Register(0)
        } else {
            Storage::Scalar
        }
    }

    /// The pieces that a piece is computed from, in the order in which its instruction takes them.
    fn needs(&self, operand: Operand, form: Storage) -> Vec<(Operand, Storage)> {
        if operand.ty.lanes == 1 && self.home(operand) != form {
            return vec![(operand, self.home(operand))];
        }
        let inst = self.definition(operand).expect("parameters are bound");
        let of_first = |registers: &[usize]| {
            registers
                .iter()
                .map(|&own| (inst.args[0], Storage::Register(own)))
                .collect()
        };
        match (&inst.op, form) {
            (Op::Load { .. }, _) => vec![(inst.args[0], Storage::Scalar)],
            (Op::Shuffle(_), _) | (Op::Resize { .. }, Storage::Register(_)) => {
                byte_sources(self, inst, form).0
            }
            (Op::Bitcast, Storage::Scalar) if inst.args[0].ty.lanes > 1 => of_first(&[0]),
            (Op::ReduceMax, _) => of_first(&Vec::from_iter(0..register_count(inst.args[0].ty))),
            (
                Op::Lane(lane::Op::NarrowSigned | lane::Op::NarrowUnsigned),
                Storage::Register(own),
            ) => of_first(&[
                2 * own,
                (2 * own + 1).min(register_count(inst.args[0].ty) - 1),
            ]),
            (Op::FromLanes, Storage::Register(own)) => {
                let lanes = inst
                    .args
                    .chunks(8 * BLOCK / operand.ty.bits())
                    .nth(own)
                    .into_iter()
                    .flatten();
                lanes.map(|&lane| (lane, Storage::Scalar)).collect()
            }
            (op, _) => {
                let is_scalar = |position: usize| match op {
                    Op::Binary(
                        Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned,
                    ) => position == 1,
                    Op::Select => position == 0 && inst.args[0].ty.lanes == 1,
                    _ => false,
                };
                let form_of = |position| {
                    if is_scalar(position) {
                        Storage::Scalar
                    } else {
                        form
                    }
                };
                inst.args
                    .iter()
                    .enumerate()
                    .map(|(position, &arg)| (arg, form_of(position)))
                    .collect()
            }
        }
    }

    fn compute(&mut self, operand: Operand, piece: Piece, needs: &[(Operand, Storage)]) {
        let is_move = needs.first().is_some_and(|need| need.0 == operand);
        let inst = self.definition(operand).filter(|_| !is_move);
        let emit = |t: &mut Self| {
            let args: Vec<Computed> = needs
                .iter()
                .map(|&(operand, form)| t.fetch(operand, form))
                .collect();
            match (inst, piece.1) {
                (Some(inst), form) => t.instruction(inst, form, &args),
                (None, Storage::Scalar) => t.extract(args[0].value, operand.ty, 0).into(),
                (None, Storage::Register(_)) => {
                    t.b.ins()
                        .splat(vector_type(operand.ty), args[0].value)
                        .into()
                }
            }
        };
        // A load or a division may be safe only where it stands.
        let can_move = inst.is_none_or(|inst| {
            !matches!(
                inst.op,
                Op::Load { .. } | Op::Binary(Binary::Div | Binary::Rem)
            )
        });
        let is_invariant = |hot: &HotLoop| {
            let mut keys = needs
                .iter()
                .filter_map(|&(operand, form)| self.key(operand, form));
            can_move && keys.all(|key| self.is_outside(hot, key))
        };
        if self.hot.as_ref().is_some_and(is_invariant) {
            let computed = self.in_preheader(emit);
            self.hot
                .as_mut()
                .map(|hot| hot.invariants.insert(piece, computed));
        } else {
            let computed = emit(self);
            self.remember(piece, computed);
        }
    }

    /// Whether a piece was computed in front of the hot loop.
    fn is_outside(&self, hot: &HotLoop, piece: Piece) -> bool {
        hot.invariants.contains_key(&piece)
            || piece.0 < hot.first_variable && self.computed.contains_key(&piece)
    }

    /// Moves what `emit` adds to the hot loop's preheader. Constants that it uses are not kept for
    /// the loop.
    pub(super) fn in_preheader<T>(&mut self, emit: impl FnOnce(&mut Self) -> T) -> T {
        let end = self
            .hot
            .as_ref()
            .expect("only a hot loop has a preheader")
            .preheader_end;
        self.is_hoisting = true;
        let marker = self.b.ins().nop();
        let result = emit(self);
        let layout = &mut self.b.func.layout;
        while let Some(inst) = layout.next_inst(marker) {
            layout.remove_inst(inst);
            layout.insert_inst(inst, end);
        }
        layout.remove_inst(marker);
        self.is_hoisting = false;
        result
    }
}
