//! The `recipe!` macro.

/// A [`Recipe`](crate::Recipe) that is checked when your crate compiles.
///
/// The grammar and the parser are those of recipe files, and a mistake is a compile error on the
/// offending token. A recipe's [warnings](crate::Recipe::warnings), which are judged with its
/// parameters' defaults, appear under the `deprecated` lint.
///
/// After the recipe, `name = expression` gives a parameter an `f32` or a `bool`. Each use of the
/// macro keeps its latest recipe, so evaluating it again with the same values is cheap.
///
/// ```
/// let floor = 1e-6;
/// let recipe = narrowcast::recipe! {
///     recipe my_int8 {
///         tile: [1, *],
///         format: int8,
///         param epsilon = 1e-8,
///         scale: f32 = max(amax, epsilon) / format.max,
///     },
///     epsilon = floor,
/// };
/// assert_eq!(narrowcast::quantize(&[127.0_f32, 2.5], &[2], &recipe)?.codes(), [127, 2]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[macro_export]
macro_rules! recipe {
    ($($tokens:tt)*) => {
        $crate::__private::recipe! { $crate $($tokens)* }
    };
}

/// What `recipe!` expands to. It is no part of the public interface.
pub mod __private {
    pub use narrowcast_ir::internal::CallSite;
    pub use narrowcast_macros::recipe;
}
