//! Compares the generated functions with the reference, and prints the instruction set that they
//! took. Its argument is the program of `examples/build-rs`, which it compares too.

mod sample;

use std::env;
use std::process::Command;

use half::{bf16, f16};
use sample::SHAPE;

macro_rules! kernels {
    ($($name:ident)*) => {$(
        mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}

kernels!(same_name asymmetric split random fused shared);

macro_rules! reference {
    ($name:literal) => {
        &include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".reference"))[..]
    };
}

/// It names every part, so a kernel with any other does not compile.
macro_rules! compare {
    ($name:literal, $kernel:ident { $($part:ident),* }, $convert:expr $(, $random:expr)?) => {
        let input: Vec<_> = sample::values().map($convert).collect();
        let parts = $kernel::quantize(&input, &SHAPE $(, $random)?).unwrap();
        let restored = $kernel::dequantize(parts.as_slices(), &SHAPE).unwrap();
        assert!($kernel::fake_quantize(&input, &SHAPE $(, $random)?).unwrap() == restored, $name);
        let $kernel::Parts { $($part),* } = parts;
        let restored = restored.iter().flat_map(|value| value.to_le_bytes()).collect();
        assert!([$($part,)* restored].concat() == reference!($name), $name);
    };
}

fn give_the_references_bytes() {
    use other::same_name as nvfp4;
    compare!("same_name", same_name { scales, codes }, f32::from);
    compare!(
        "other",
        nvfp4 {
            global_scale,
            scales,
            codes
        },
        f32::from
    );
    compare!(
        "asymmetric",
        asymmetric {
            scales,
            zero_points,
            codes
        },
        bf16::from_f32
    );
    compare!("split", split { codes, residuals }, f32::from);
    let bits = random::Random {
        seed: sample::SEED,
        origin: sample::ORIGIN,
    };
    compare!("random", random { scales, codes }, f16::from_f32, bits);
    assert_ne!(
        random::Random::default().seed,
        random::Random::default().seed
    );
}

fn check_every_length() {
    use same_name::*;
    let wrong = |slice, expected, found| {
        Some(Error::WrongLength {
            slice,
            expected,
            found,
        })
    };
    let shape = [2, 33];
    let input = [1.0; 66];
    let mut codes = [9; 35];
    let mut scales = [9; 5];
    let mut output = [9.0; 67];
    assert_eq!(
        Parts::sizes(&shape),
        Ok(Parts {
            codes: 34,
            scales: 4
        })
    );

    for (lengths, error) in [
        ([65, 34, 4], wrong("input", 66, 65)),
        ([66, 35, 4], wrong("codes", 34, 35)),
        ([66, 34, 3], wrong("scales", 4, 3)),
    ] {
        let parts = Parts {
            codes: &mut codes[..lengths[1]],
            scales: &mut scales[..lengths[2]],
        };
        assert_eq!(
            quantize_into(&input[..lengths[0]], &shape, parts).err(),
            error
        );
    }
    for (lengths, error) in [
        ([67, 34, 4], wrong("output", 66, 67)),
        ([66, 33, 4], wrong("codes", 34, 33)),
        ([66, 34, 5], wrong("scales", 4, 5)),
    ] {
        let parts = Parts {
            codes: &codes[..lengths[1]],
            scales: &scales[..lengths[2]],
        };
        assert_eq!(
            dequantize_into(parts, &shape, &mut output[..lengths[0]]).err(),
            error
        );
    }
    assert_eq!(
        fake_quantize_into(&input[1..], &shape, &mut output[..66]).err(),
        wrong("input", 66, 65)
    );
    assert_eq!(
        fake_quantize_into(&input, &shape, &mut output[..65]).err(),
        wrong("output", 66, 65)
    );
    assert_eq!((codes, scales, output), ([9; 35], [9; 5], [9.0; 67]));

    // Nothing is allocated for a shape that the slices do not fit.
    assert_eq!(
        quantize(&input, &[1 << 50]).err(),
        wrong("input", 1 << 50, 66)
    );
    assert_eq!(
        dequantize(Parts::default(), &[1 << 50]).err(),
        wrong("scales", 1 << 45, 0)
    );
    for shape in [&[usize::MAX, 2, 1][..], &[usize::MAX, 2], &[usize::MAX]] {
        assert_eq!(Parts::sizes(shape), Err(Error::TooLarge));
    }
}

fn take_extras_and_groups() {
    use fused::*;
    let values = Vec::from_iter(sample::values());
    let mut seen = [9.0; 3];
    let groups = Groups::Ends(&sample::ENDS);
    let random = Random {
        seed: sample::SEED,
        origin: (0, 0),
    };
    assert_eq!(
        Extras::lengths(&SHAPE, groups),
        Ok(ExtraLengths {
            up: values.len(),
            r#type: 37,
            Seen: 3
        })
    );
    let mut run = |groups, columns: usize| {
        let extras = Extras {
            up: &values,
            r#type: &values[..columns],
            Seen: &mut seen,
        };
        quantize(&values, &SHAPE, groups, extras, random)
    };
    assert_eq!(
        run(groups, 36),
        Err(Error::WrongLength {
            slice: "type",
            expected: 37,
            found: 36
        })
    );
    assert_eq!(
        run(Groups::Stack(4), 37),
        Err(Error::WrongLength {
            slice: "Seen",
            expected: 4,
            found: 3
        })
    );
    for ends in [
        &[][..],
        &[7, 6, 32],
        &[7, 7, 31],
        &[7, 7, 33],
        &[40, 40, 32],
    ] {
        assert_eq!(run(Groups::Ends(ends), 37), Err(Error::Groups));
    }
    for count in [0, 3, usize::MAX] {
        assert_eq!(run(Groups::Stack(count), 37), Err(Error::Groups));
    }
    let Parts {
        scales,
        codes,
        column_scales,
        column_codes,
    } = run(groups, 37).unwrap();
    let seen = seen.into_iter().flat_map(f32::to_le_bytes).collect();
    assert_eq!(
        [scales, codes, column_scales, column_codes, seen].concat(),
        reference!("fused")
    );
}

fn share_their_types() {
    use shared::{mxfp4, nvfp4, Error, Groups, Parts, Random};
    type Quantize = fn(&[f32], &[usize]) -> Result<Parts, Error>;
    type Dequantize = fn(Parts<&[u8]>, &[usize]) -> Result<Vec<f32>, Error>;
    let joined = |parts: Parts, rest: &[f32]| {
        let Parts {
            global_scale,
            scales,
            codes,
            column_scales,
            column_codes,
        } = parts;
        let rest = rest.iter().flat_map(|value| value.to_le_bytes()).collect();
        [
            global_scale,
            scales,
            codes,
            column_scales,
            column_codes,
            rest,
        ]
        .concat()
    };
    let values = Vec::from_iter(sample::values());
    let kernels: [(Quantize, Dequantize, _); 2] = [
        (mxfp4::quantize, mxfp4::dequantize, reference!("same_name")),
        (nvfp4::quantize, nvfp4::dequantize, reference!("other")),
    ];
    for (quantize, dequantize, expected) in kernels {
        let parts = quantize(&values, &SHAPE).unwrap();
        let restored = dequantize(parts.as_slices(), &SHAPE).unwrap();
        assert!(joined(parts, &restored) == expected);
    }

    // A part that the kernel lacks shows that the tensor is another's.
    let mut parts = mxfp4::allocate_parts(&SHAPE).unwrap();
    parts.global_scale.push(0);
    let stray = Some(Error::WrongLength {
        slice: "global_scale",
        expected: 0,
        found: 1,
    });
    assert_eq!(mxfp4::dequantize(parts.as_slices(), &SHAPE).err(), stray);
    assert_eq!(
        mxfp4::quantize_into(&values, &SHAPE, parts.as_mut_slices()).err(),
        stray
    );

    let random = Random {
        seed: sample::SEED,
        origin: sample::ORIGIN,
    };
    let halves = Vec::from_iter(sample::values().map(f16::from_f32));
    let parts = shared::random::quantize(&halves, &SHAPE, random).unwrap();
    assert!(reference!("random").starts_with(&[parts.scales, parts.codes].concat()));
    let mut seen = [0.0; 3];
    let extras = shared::fused::Extras {
        up: &values,
        r#type: &values[..37],
        Seen: &mut seen,
    };
    let random = Random {
        origin: (0, 0),
        ..random
    };
    let parts =
        shared::fused::quantize(&values, &SHAPE, Groups::Ends(&sample::ENDS), extras, random);
    assert_eq!(joined(parts.unwrap(), &seen), reference!("fused"));
    assert_eq!(shared::r#type::fake_quantize(&[13.0], &[1]), Ok(vec![13.0]));
}

fn take_empty_tensors_and_scalars() {
    let parts = other::same_name::quantize(&[], &[0, 16]).unwrap();
    assert_eq!(
        (&parts.global_scale[..], parts.codes.len()),
        (&[0; 4][..], 0)
    );
    assert_eq!(
        other::same_name::dequantize(parts.as_slices(), &[0, 16]),
        Ok(vec![])
    );
    assert_eq!(same_name::fake_quantize(&[5.5], &[]), Ok(vec![6.0]));
}

fn compare_the_example(program: &str) {
    let output = Command::new(program)
        .args(sample::values().map(|value| value.to_string()))
        .output()
        .unwrap();
    let count = sample::values().count();
    let (scales, rest) = reference!("example").split_at(count / 32);
    let (codes, restored) = rest.split_at(count);
    let restored: Vec<f32> = restored
        .chunks(4)
        .map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()))
        .collect();
    let expected =
        format!("codes     {codes:02x?}\nscales    {scales:02x?}\nrestored  {restored:?}\n");
    assert!(
        output.status.success() && output.stdout.ends_with(expected.as_bytes()),
        "{output:?}"
    );
}

fn main() {
    match same_name::instruction_set() {
        Ok(name) => println!("{name}"),
        Err(error) => {
            assert_eq!(
                same_name::quantize(&[1.0], &[1]),
                Err(same_name::Error::UnsupportedCpu)
            );
            return println!("{error}");
        }
    }
    give_the_references_bytes();
    check_every_length();
    take_extras_and_groups();
    share_their_types();
    take_empty_tensors_and_scalars();
    if let Some(program) = env::args().nth(1) {
        compare_the_example(&program);
    }
}
