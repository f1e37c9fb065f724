use narrowcast::recipe;

macro_rules! with_format {
    ($format:expr) => {
        recipe!(recipe r { format: $format })
    };
}

fn main() {
    recipe!(recipe r { format: e4m4 });
    recipe!(recipe r { tile: [1, 32] });
    recipe!(recipe r { format: e4m3, scale: f32 = max(amax, 1, 2) });
    recipe!(recipe r { format: "e4m3" });
    recipe!(recipe r { format: e4m3, element: });
    recipe!(recipe r { format: e4m3 } epsilon = 1.0);
    recipe!(recipe r);
    recipe!();
    with_format!(int9);
    recipe! {
        /// A comment does not move the error.
        recipe r {
            /// Nor does this one.
            format: e4m3,
            scale: f32 = abs(x) / format.max,
        }
    };
}
