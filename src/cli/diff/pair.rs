//! Two recipes, and what can be compared between them.

use narrowcast_ir::internal::{Level, Port};

use crate::cli::probe::{Grid, call, outputs};
use crate::{Backend, Dtype, Kernel, Operation, Part, Recipe, Result, RunOptions};

pub(super) struct Pair {
    pub recipes: [Recipe; 2],
    pub input: Dtype,
    /// The parts that both store in one layout, then the values that come back; the most telling first.
    pub ports: Vec<Port>,
    /// For each recipe, what quantizes and what dequantizes to f32.
    kernels: [[Kernel; 2]; 2],
}

impl Pair {
    pub fn new(recipes: [Recipe; 2], input: Dtype) -> Result<Self> {
        // The reference evaluator is what a recipe means, and it is what the traces show.
        let kernel = |recipe, operation| {
            Kernel::builder(recipe, operation, input).output(Dtype::F32).backend(Backend::Reference).compile()
        };
        let both = |recipe| {
            Ok::<_, crate::Error>([
                kernel(recipe, Operation::Quantize)?,
                kernel(recipe, Operation::Dequantize)?,
            ])
        };
        let kernels = [both(&recipes[0])?, both(&recipes[1])?];

        let layout = |recipe: &Recipe, part: Part| {
            let bits = recipe.definition(input).part(part)?.format.bits();
            Some((bits, (part.level() == Level::Tile).then_some(recipe.tile())))
        };
        let is_alike =
            |&part: &Part| layout(&recipes[0], part).is_some_and(|a| Some(a) == layout(&recipes[1], part));
        let mut parts: Vec<Part> = Part::ALL.iter().copied().filter(is_alike).collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.level()));
        let ports = parts.into_iter().map(Port::Part).chain([Port::Output]).collect();
        Ok(Self { recipes, input, ports, kernels })
    }

    /// A line for each part that one recipe lacks, or stores in another format or for another tile.
    pub fn unlike_parts(&self) -> Vec<String> {
        let describe = |recipe: &Recipe, part: Part| match recipe.definition(self.input).part(part) {
            None => "none".to_owned(),
            Some(stored) if part.level() == Level::Tile => {
                format!("{} for each {}", stored.format, recipe.tile())
            }
            Some(stored) => stored.format.to_string(),
        };
        let line = |&part: &Part| {
            let [a, b] = self.recipes.each_ref().map(|recipe| describe(recipe, part));
            (a != b).then(|| format!("{part}: {a} in A, {b} in B"))
        };
        Part::ALL.iter().filter_map(line).collect()
    }

    /// Both recipes' results for each of [`Self::ports`].
    pub fn run(&self, input: &Grid) -> Result<Vec<[Grid; 2]>> {
        let results = |[quantizer, dequantizer]: &[Kernel; 2]| -> Result<Vec<Grid>> {
            let (mut grids, mut values) =
                (outputs(quantizer, input.shape)?, outputs(dequantizer, input.shape)?);
            call(quantizer, input, &[], &mut grids, &RunOptions::new())?;
            call(dequantizer, input, &grids, &mut values, &RunOptions::new())?;
            grids.append(&mut values);
            grids.retain(|grid| self.ports.contains(&grid.port));
            grids.sort_by_key(|grid| self.ports.iter().position(|&port| port == grid.port));
            Ok(grids)
        };
        Ok(results(&self.kernels[0])?.into_iter().zip(results(&self.kernels[1])?).map(Into::into).collect())
    }
}
