//! Small modules that show what the emulator computes, and that each of its checks can fail.

use super::super::*;
use crate::schedule::gpu::{LaunchArgs, LaunchCall};

const CHIPS: [Chip; 2] = [Chip::Sm90, Chip::Gfx950];
const THREADS: u32 = 128;

/// An entry whose body has `%out`, a pointer to a word for each thread; `%shared`, the same in
/// shared memory; `%t`, the thread's index; and a few constants.
fn emulator(chip: Chip, body: &str) -> Emulator {
    let parameters: Vec<_> = (0..LaunchArgs::WORDS)
        .map(|index| format!("%word{index}: i64"))
        .collect();
    let workspace =
        (std::mem::offset_of!(LaunchArgs, call) + std::mem::offset_of!(LaunchCall, workspace)) / 8;
    let (limit, lowering) = match chip.vendor() {
        Vendor::Nvidia => (
            "nvvm.maxntid = array<i32: 128, 1, 1>",
            "convert-gpu-to-nvvm".to_owned(),
        ),
        Vendor::Amd => (
            "rocdl.flat_work_group_size = \"1,128\"",
            format!("convert-gpu-to-rocdl{{chipset={chip}}}"),
        ),
    };
    let text = format!(
        "module attributes {{gpu.container_module}} {{ gpu.module @narrowcast {{
           llvm.mlir.global internal @array() {{addr_space = 3 : i32, alignment = 4 : i64}} : !llvm.array<512 x i8>
           gpu.func @narrowcast_setup({}) kernel attributes {{{limit}}} {{
             %zero = arith.constant 0 : i32
             %one = arith.constant 1 : i32
             %far = arith.constant 64 : i32
             %warp = arith.constant {} : i32
             %index = gpu.thread_id x
             %t = arith.index_cast %index : index to i32
             %out = llvm.inttoptr %word{workspace} : i64 to !llvm.ptr<1>
             %own = llvm.getelementptr %out[%t] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
             %shared = llvm.mlir.addressof @array : !llvm.ptr<3>
             {body}
             gpu.return
         }} }} }}",
        parameters.join(", "),
        chip.capabilities().warp,
    );
    let lowering = format!("gpu.module(convert-scf-to-cf,{lowering},reconcile-unrealized-casts)");
    Emulator::new(chip, lowering, Box::new(move |_| Ok(text.clone())))
}

fn launch(emulator: &Emulator, blocks: [u32; 3], threads: u32) -> Result<Vec<u32>> {
    let mut words = vec![0; THREADS as usize];
    let workspace = emulator.allocate(size_of_val(&words[..]))?;
    let args = LaunchArgs {
        call: LaunchCall {
            workspace,
            ..LaunchCall::default()
        },
        ..LaunchArgs::default()
    };
    // SAFETY: the emulator checks every access, and nothing else uses the allocation.
    unsafe {
        emulator.launch(
            &Launch {
                entry: Entry::Setup,
                blocks,
                threads,
                args,
            },
            0,
        )?;
        emulator.download(bytemuck::cast_slice_mut(&mut words), workspace)?;
        emulator.free(workspace);
    }
    Ok(words)
}

/// Each thread's `%result`.
fn results(chip: Chip, body: &str) -> Vec<u32> {
    let body = format!("{body}\n llvm.store %result, %own : i32, !llvm.ptr<1>");
    launch(&emulator(chip, &body), [2, 1, 1], THREADS).unwrap()
}

fn each(result: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..THREADS).map(result).collect()
}

#[track_caller]
fn assert_faults(body: &str, expected: &str) {
    for chip in CHIPS {
        let result = launch(&emulator(chip, body), [1; 3], THREADS);
        assert!(
            matches!(&result, Err(Error::Device(fault)) if fault.contains(expected)),
            "{chip}: {result:?}"
        );
    }
}

#[test]
fn shuffles_stay_within_a_warp_of_the_chips_size() {
    for &chip in Chip::ALL {
        let warp = chip.capabilities().warp as u32;
        let body = "%last = arith.subi %warp, %one : i32
                    %mirrored, %a = gpu.shuffle xor %t, %last, %warp : i32
                    %second, %b = gpu.shuffle idx %mirrored, %one, %warp : i32
                    %result = arith.muli %mirrored, %second : i32";
        assert_eq!(
            results(chip, body),
            each(|t| (t ^ (warp - 1)) * (t / warp * warp + warp - 2)),
            "{chip}"
        );
    }
}

/// AMD's lowering has other instructions for these.
#[test]
fn shuffles_by_constant_distances() {
    for chip in [Chip::Gfx942, Chip::Gfx950] {
        for distance in [1, 8, 16, 32] {
            let body = format!(
                "%c = arith.constant {distance} : i32\n %result, %a = gpu.shuffle xor %t, %c, %warp : i32"
            );
            assert_eq!(results(chip, &body), each(|t| t ^ distance), "{chip}");
        }
    }
}

#[test]
fn votes_hear_their_own_warp() {
    let yes = "%c = arith.constant 97 : i32\n %yes = arith.cmpi eq, %t, %c : i32";
    let any = "%all = arith.constant -1 : i32
               %any = llvm.call_intrinsic \"llvm.nvvm.vote.any.sync\"(%all, %yes) : (i32, i1) -> i1
               %result = arith.extui %any : i1 to i32";
    assert_eq!(
        results(Chip::Sm90, &format!("{yes}\n{any}")),
        each(|t| (t >= 96).into())
    );
    let upper = "%mask = llvm.call_intrinsic \"llvm.amdgcn.ballot\"(%yes) : (i1) -> i64
                 %halves = llvm.bitcast %mask : i64 to vector<2xi32>
                 %result = vector.extract %halves[1] : i32 from vector<2xi32>";
    assert_eq!(
        results(Chip::Gfx942, &format!("{yes}\n{upper}")),
        each(|t| if t >= 64 { 2 } else { 0 })
    );
}

const WRITE_OWN: &str =
    "%slot = llvm.getelementptr %shared[%t] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
                         llvm.store %t, %slot : i32, !llvm.ptr<3>";
const READ_OTHER: &str = "%u = arith.xori %t, %far : i32
                          %other = llvm.getelementptr %shared[%u] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
                          %result = llvm.load volatile %other : !llvm.ptr<3> -> i32";

#[test]
fn shared_memory_needs_a_barrier_between_threads() {
    for chip in CHIPS {
        assert_eq!(
            results(chip, &format!("{WRITE_OWN}\n gpu.barrier\n {READ_OTHER}")),
            each(|t| t ^ 64)
        );
    }
    assert_faults(&format!("{WRITE_OWN}\n {READ_OTHER}"), "no barrier");
    let rewrite = "llvm.store %result, %slot : i32, !llvm.ptr<3>";
    assert_faults(
        &format!("{WRITE_OWN}\n gpu.barrier\n {READ_OTHER}\n {rewrite}"),
        "no barrier",
    );
}

#[test]
fn fresh_memory_holds_junk_in_every_block() {
    let overwrite = format!("{READ_OTHER}\n gpu.barrier\n {WRITE_OWN}");
    for body in ["%result = llvm.load %own : !llvm.ptr<1> -> i32", &overwrite] {
        assert!(
            results(Chip::Sm90, body)
                .iter()
                .all(|&word| f32::from_bits(word) > 1e30)
        );
    }
}

#[test]
fn accesses_must_be_inside_and_aligned() {
    let load = |base: &str, space: u32, offset: i32, alignment: u32| {
        format!(
            "%p = llvm.getelementptr {base}[{offset}] : (!llvm.ptr<{space}>) -> !llvm.ptr<{space}>, i8
             %v = llvm.load volatile %p {{alignment = {alignment}}} : !llvm.ptr<{space}> -> vector<2xi32>"
        )
    };
    for (base, space) in [("%out", 1), ("%shared", 3)] {
        assert!(
            launch(
                &emulator(Chip::Sm90, &load(base, space, 504, 4)),
                [1; 3],
                THREADS
            )
            .is_ok()
        );
        assert_faults(
            &load(base, space, 505, 1),
            "8 bytes at offset 505 are outside",
        );
        assert_faults(
            &load(base, space, -1, 1),
            "8 bytes at offset -1 are outside",
        );
        assert_faults(&load(base, space, 2, 4), "alignment of 4");
    }
    assert_faults(&load("%shared", 3, 0, 8), "alignment of 8");
    let past = "%p = llvm.getelementptr %own[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i32";
    assert_faults(
        &format!("{past}\n llvm.store %t, %p : i32, !llvm.ptr<1>"),
        "thread 127: 4 bytes at offset 512",
    );
    let atomic = "%old = llvm.atomicrmw umax %own, %word0 monotonic : !llvm.ptr<1>, i64";
    assert_faults(
        &format!("%low = arith.cmpi ult, %t, %far : i32\n scf.if %low {{ {atomic} }}"),
        "alignment of 8",
    );
    let truncated = "%low = llvm.ptrtoint %out : !llvm.ptr<1> to i32
                     %p = llvm.inttoptr %low : i32 to !llvm.ptr<1>
                     llvm.store %t, %p : i32, !llvm.ptr<1>";
    assert_faults(truncated, "outside");
}

#[test]
fn all_threads_must_reach_the_same_shuffle_or_barrier() {
    let split = |bound: &str, then: &str, otherwise: &str| {
        format!(
            "%low = arith.cmpi ult, %t, {bound} : i32\n scf.if %low {{ {then} }} else {{ {otherwise} }}"
        )
    };
    let shuffle = |value: &str| {
        format!(
            "%v, %ok = gpu.shuffle xor {value}, %one, %warp : i32\n llvm.store %v, %own : i32, !llvm.ptr<1>"
        )
    };
    assert_faults(
        &split("%one", &shuffle("%t"), ""),
        "thread 0 is at a shuffle, but thread 1 is finished",
    );
    // The lowering merges branches that are alike.
    let unlike = |body: &str| format!("llvm.store %t, %own : i32, !llvm.ptr<1>\n {body}");
    assert_faults(
        &split("%one", &shuffle("%t"), &unlike(&shuffle("%t"))),
        "but thread 1 is at another",
    );
    assert_faults(
        &split("%far", "gpu.barrier", ""),
        "thread 0 is at a barrier, but thread 64 is finished",
    );
    assert_faults(
        &split("%far", "gpu.barrier", &unlike("gpu.barrier")),
        "but thread 64 is at another",
    );
    let partial = launch(&emulator(Chip::Gfx942, &shuffle("%t")), [1; 3], 32);
    assert!(
        partial
            .unwrap_err()
            .to_string()
            .contains("a warp of only 32 threads")
    );
}

#[test]
fn launches_past_a_drivers_limits_are_refused() {
    for chip in CHIPS {
        let emulator = emulator(chip, "");
        for (blocks, threads) in [
            ([1; 3], 192),
            ([1; 3], 0),
            ([0, 1, 1], 64),
            ([1 << 31, 1, 1], 64),
            ([1, 65536, 1], 64),
            ([1, 1, 65536], 64),
        ] {
            assert!(
                matches!(launch(&emulator, blocks, threads), Err(Error::Device(_))),
                "{blocks:?} of {threads}"
            );
        }
        assert!(launch(&emulator, [1, 65535, 1], 1).is_ok());
    }
}

#[test]
fn every_block_runs_once_and_out_of_order() {
    let body = "%x = gpu.block_id x\n %y = gpu.block_id y\n %z = gpu.block_id z
                %xi = arith.index_cast %x : index to i32
                %yi = arith.index_cast %y : index to i32
                %zi = arith.index_cast %z : index to i32
                %p = llvm.getelementptr %out[%zi, %yi, %xi]
                  : (!llvm.ptr<1>, i32, i32, i32) -> !llvm.ptr<1>, !llvm.array<4 x array<16 x i32>>
                %old = llvm.atomicrmw add %p, %one monotonic : !llvm.ptr<1>, i32";
    for chip in CHIPS {
        let junk = launch(&emulator(chip, ""), [1; 3], 1).unwrap();
        let counts = launch(&emulator(chip, body), [16, 4, 2], 3).unwrap();
        // The junk depends on where the host put the allocation, but is never this near to other
        // junk.
        assert!(
            counts.iter().all(|count| junk.contains(&(count - 3))),
            "{chip}"
        );
    }
    assert!((2..100).all(|count| !scrambled([count, 1, 1]).is_sorted()));
}

#[test]
fn halves_keep_their_subnormals() {
    for (ty, least) in [("bf16", 1 << 16), ("f16", 0x3380_0000)] {
        let body = format!(
            "%codes = llvm.bitcast %t : i32 to vector<2x{ty}>
             %wide = arith.extf %codes : vector<2x{ty}> to vector<2xf32>
             %first = vector.extract %wide[0] : f32 from vector<2xf32>"
        );
        let widened = results(
            Chip::Sm90,
            &format!("{body}\n %result = arith.bitcast %first : f32 to i32"),
        );
        assert_eq!(
            widened,
            each(|t| (t as f32 * f32::from_bits(least)).to_bits())
        );
        let back = format!(
            "%sum = arith.addf %first, %first : f32
             %half = arith.truncf %sum : f32 to {ty}
             %code = arith.bitcast %half : {ty} to i16
             %result = arith.extui %code : i16 to i32"
        );
        assert_eq!(
            results(Chip::Gfx950, &format!("{body}\n{back}")),
            each(|t| 2 * t)
        );
    }
}

#[test]
fn what_has_no_model_is_refused() {
    let fp4 = "%x = arith.bitcast %t : i32 to f32
               %v = llvm.call_intrinsic \"llvm.nvvm.ff.to.e2m1x2.rn.satfinite\"(%x, %x) : (f32, f32) -> i16";
    assert!(launch(&emulator(Chip::Sm100a, fp4), [1; 3], THREADS).is_ok());
    let lane = "%l = gpu.lane_id\n %v = arith.index_cast %l : index to i32\n llvm.store %v, %own : i32, !llvm.ptr<1>";
    let unchecked = "%v = llvm.cmpxchg %own, %t, %t monotonic monotonic : !llvm.ptr<1>, i32";
    for (body, name) in [(fp4, "e2m1x2"), (lane, "laneid"), (unchecked, "cmpxchg")] {
        let error = launch(&emulator(Chip::Sm90, body), [1; 3], THREADS)
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("no model") && error.contains(name),
            "{error}"
        );
    }
}
