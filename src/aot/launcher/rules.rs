//! The C launcher's checks, sizes and launches, as loop programs.
//!
//! They come from the rules that the Rust launcher follows, called with a loop program's values in
//! place of integers.

use std::mem::offset_of;

use narrowcast_ir::internal::Port;

use crate::Result;
use crate::abi::{self, Buffer, Status};
use crate::loops::{Builder, Function, I64, Op, Value};
use crate::schedule::cpu::entry::CheckedShape;
use crate::schedule::gpu::{
    Access, DeviceArray, Entry, GpuLimit, LaunchArgs, LaunchCall, LaunchList, MAX_GPU_ELEMENTS,
    Plan, SLOT_BYTES,
};
use crate::spec::Spec;

/// Writes `size_of_buffer(args, buffer)` and `list_work(args, list)`. On bad arguments each returns
/// a negative status.
pub(super) fn functions(plan: &Plan, spec: &Spec) -> Result<[Function; 2]> {
    let b = &Builder::default();
    let size_of_buffer = b.exported(
        "size_of_buffer".into(),
        ([I64; 2], I64),
        |[args, buffer]| {
            let shape = checked_shape(args, spec);
            let is_asked = |port| buffer.is(Buffer::of(port) as usize);
            // Only the buffer's own stride counts.
            spec.ports()
                .into_iter()
                .for_each(|port| b.when(is_asked(port), || shape.check_stride(spec, port)));
            let call = bare_call(shape);
            spec.ports()
                .into_iter()
                .for_each(|port| b.when(is_asked(port), || b.leave(shape.bytes(spec, port))));
            b.return_if(
                buffer.is(Buffer::Workspace as usize),
                plan.workspace_bytes(&call),
            );
            buffer
                .is_below(Buffer::ALL.len())
                .select(0, Status::UnknownBuffer)
        },
    )?;
    let list_work = b.exported("list_work".into(), ([I64; 2], I64), |[args, list]| {
        let shape = checked_shape(args, spec);
        spec.ports()
            .into_iter()
            .for_each(|port| shape.check_stride(spec, port));
        let call = call_with_buffers(plan, spec, shape);
        b.when(shape.is_empty(), || {
            // An empty tensor still has a global scale, outputs of its own and, with groups,
            // padding.
            for port in spec.ports().into_iter().filter(|&port| spec.writes(port)) {
                b.effect(
                    Op::Call("add_zeros".into()),
                    &[
                        list,
                        call.arrays[port.index()].address,
                        shape.bytes(spec, port),
                    ],
                );
            }
            b.leave(Status::Ok);
        });
        let Ok(()) = plan.list_launches(&mut CList { plan, list }, &call);
        Status::Ok
    })?;
    Ok([size_of_buffer, list_work])
}

fn checked_shape<'b>(args: Value<'b>, spec: &Spec) -> CheckedShape<'b> {
    let shape = CheckedShape::new(args, spec);
    shape.check_columns(spec);
    shape
}

/// A call with null buffers. Returns a status early if the tensor is too large for a GPU.
fn bare_call(shape: CheckedShape) -> LaunchCall<Value> {
    let CheckedShape {
        args,
        rows,
        columns,
        groups,
    } = shape;
    let zero = args.b.word(0);
    args.b.return_if(
        args.b.word(MAX_GPU_ELEMENTS).is_below(rows * columns),
        Status::TooLarge,
    );
    LaunchCall {
        rows,
        columns,
        seed: args.field(offset_of!(abi::Args, seed)),
        row_origin: args.field(offset_of!(abi::Args, row_origin)),
        column_origin: args.field(offset_of!(abi::Args, column_origin)),
        workspace: zero,
        groups: groups.map_or(args.b.word(1), |groups| groups.count),
        group_ends: zero,
        arrays: [DeviceArray {
            address: zero,
            stride: zero,
        }; Port::COUNT],
        device_seed: zero,
    }
}

fn call_with_buffers<'b>(
    plan: &Plan,
    spec: &Spec,
    shape: CheckedShape<'b>,
) -> LaunchCall<Value<'b>> {
    let mut call = bare_call(shape);
    if let Some(groups) = shape.groups {
        call.group_ends = checked_address(groups.ends, groups.ends.select(groups.count * 4, 0), 4);
    }
    let seed = shape.later_field(offset_of!(abi::Args, device_seed));
    call.device_seed = checked_address(seed, seed.select(seed.b.word(8), 0), 8);
    for port in spec.ports() {
        let address = checked_address(shape.buffer(Buffer::of(port)), shape.bytes(spec, port), 1);
        call.arrays[port.index()] = DeviceArray {
            address,
            stride: shape.stride(spec, port),
        };
    }
    call.workspace = checked_address(
        shape.buffer(Buffer::Workspace),
        plan.workspace_bytes(&call),
        SLOT_BYTES,
    );
    call
}

/// A buffer's address, or 0 if it has no bytes. A GPU fault would ruin the caller's context, so
/// null, misaligned and wrapping addresses are refused.
fn checked_address<'b>(address: Value<'b>, bytes: Value<'b>, alignment: u64) -> Value<'b> {
    let b = address.b;
    b.when(bytes, || {
        b.return_if(address.is(0), Status::NullPointer);
        b.return_if(address % alignment, Status::Misaligned);
        b.return_if(
            (b.word(u64::MAX) - address).is_below(bytes),
            Status::TooLarge,
        );
    });
    bytes.select(address, 0)
}

/// Writes code that appends to a `work_list` of `launcher.c`, at the address `list`.
struct CList<'p, 'b> {
    plan: &'p Plan,
    list: Value<'b>,
}

impl<'b> LaunchList<Value<'b>> for CList<'_, 'b> {
    type Error = std::convert::Infallible;

    fn add(&mut self, entry: Entry, is_aligned: Value<'b>, args: LaunchArgs<Value<'b>>) {
        // A function's number is its place in `symbols`, which lists the plan's entries in order.
        let number = |access| {
            self.plan
                .entries()
                .take_while(|&own| own != entry.with(access))
                .count()
        };
        let function = is_aligned.select(number(Access::Aligned), number(Access::Any));
        let launch = self
            .list
            .b
            .op(Op::Call("add_launch".into()), &[self.list], I64);
        let words = [function]
            .into_iter()
            .chain(args.blocks)
            .chain([args.threads])
            .chain(args.words().into_iter().take(self.plan.words()))
            .enumerate();
        // `add_launch` zeroes the launch, so constant zeros need no store.
        words
            .filter(|(_, word)| word.operand().constant() != Some(0))
            .for_each(|(at, word)| launch.set_field(8 * at, word));
    }

    fn refuse_if(
        &mut self,
        condition: Value<'b>,
        _: GpuLimit,
        _: [Value<'b>; 2],
    ) -> Result<(), Self::Error> {
        condition.b.return_if(condition, Status::TooLarge);
        Ok(())
    }

    fn when(
        &mut self,
        condition: Value<'b>,
        body: impl FnOnce(&mut Self) -> Result<(), Self::Error>,
    ) -> Result<(), Self::Error> {
        condition.b.when(condition, || {
            let Ok(()) = body(self);
        });
        Ok(())
    }
}
