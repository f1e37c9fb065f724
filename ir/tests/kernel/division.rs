//! The claim behind the division-free fast path for 16-bit inputs.

/// Whether a product with the reciprocal, corrected so many times, is the quotient for every f32
/// significand.
fn divides_exactly(dividend: f32, corrections: usize) -> bool {
    (1 << 23..1 << 24).all(|divisor: u32| {
        let reciprocal = 1.0 / divisor as f32;
        let divisor = divisor as f32;
        let correct = |quotient: f32, _| {
            (-divisor.mul_add(quotient, -dividend)).mul_add(reciprocal, quotient)
        };
        (0..corrections).fold(dividend * reciprocal, correct) == dividend / divisor
    })
}

/// All of f16's significands, which include bf16's, take a minute: `NARROWCAST_TEST_ALL` asks for
/// them.
#[test]
fn one_correction_gives_the_quotient_of_a_short_dividend() {
    let gap = if std::env::var_os("NARROWCAST_TEST_ALL").is_some() {
        1
    } else {
        31
    };
    for significand in (1024..2048).step_by(gap) {
        assert!(divides_exactly(significand as f32, 1), "{significand}");
    }
    assert!(!divides_exactly(2047.0, 0));
}
