//! Two recipes, and what can be compared between them.

use narrowcast_ir::internal::{Level, Port};

use crate::analysis::probe::{CodeGrid, Frame, Numbers};
use crate::{Backend, Dtype, Extra, Kernel, Operation, Part, Per, Recipe, Result, RunOptions};

pub(crate) struct Pair {
    pub recipes: [Recipe; 2],
    pub input: Dtype,
    /// The inputs of both.
    pub numbers: Numbers,
    /// The parts and the outputs that both store in one layout, then the values that come back; the
    /// most telling first. An output has its number in the first recipe.
    pub ports: Vec<Port>,
    /// For each recipe, what quantizes and what dequantizes to f32.
    kernels: [[Kernel; 2]; 2],
}

impl Pair {
    pub fn new(recipes: [Recipe; 2], input: Dtype, numbers: Numbers) -> Result<Self> {
        // The reference evaluator is what a recipe means, and it is what the traces show.
        let kernel = |recipe, operation| {
            Kernel::builder(recipe, operation, input)
                .output(Dtype::F32)
                .backend(Backend::Reference)
                .compile()
        };
        let [a, b] = &recipes;
        let kernels = [
            [
                kernel(a, Operation::Quantize)?,
                kernel(a, Operation::Dequantize)?,
            ],
            [
                kernel(b, Operation::Quantize)?,
                kernel(b, Operation::Dequantize)?,
            ],
        ];

        let layout = |recipe: &Recipe, part: Part| {
            let bits = recipe.definition(input).part(part)?.format.bits();
            Some((bits, (part.level() == Level::Tile).then_some(recipe.tile())))
        };
        let is_alike = |&part: &Part| {
            layout(&recipes[0], part).is_some_and(|a| Some(a) == layout(&recipes[1], part))
        };
        let mut parts: Vec<Part> = Part::ALL.iter().copied().filter(is_alike).collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.level()));
        let outputs = recipes[0]
            .extras(input)
            .iter()
            .enumerate()
            .filter(|(_, extra)| {
                let [a, b] = recipes
                    .each_ref()
                    .map(|recipe| describe_output(recipe, input, &extra.name));
                extra.is_output && a == b
            });
        let outputs = outputs.map(|(number, _)| Port::Extra(number));
        let ports = parts
            .into_iter()
            .map(Port::Part)
            .chain(outputs)
            .chain([Port::Output])
            .collect();
        Ok(Self {
            recipes,
            input,
            numbers,
            ports,
            kernels,
        })
    }

    /// A line for each part or output that one recipe lacks, or stores in another format or for
    /// another tile.
    pub fn unlike_parts(&self) -> Vec<String> {
        let describe = |recipe: &Recipe, part: Part| match recipe.definition(self.input).part(part)
        {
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
        let mut lines: Vec<String> = Part::ALL.iter().filter_map(line).collect();
        for Extra { name, .. } in self
            .recipes
            .iter()
            .flat_map(|recipe| recipe.extras(self.input))
        {
            let [a, b] = self
                .recipes
                .each_ref()
                .map(|recipe| describe_output(recipe, self.input, name));
            let line = format!("output `{name}`: {a} in A, {b} in B");
            if a != b && !lines.contains(&line) {
                lines.push(line);
            }
        }
        // Only the row output runs, which would not show this.
        let [[rows_a, a], [rows_b, b]] = self
            .recipes
            .each_ref()
            .map(|recipe| recipe.definition(self.input).rotations);
        if rows_a == rows_b && a != b {
            let [a, b] = [a, b]
                .map(|rotation| rotation.map_or("not rotated".to_owned(), |own| own.to_string()));
            lines.push(format!("the column output: {a} in A, {b} in B"));
        }
        lines
    }

    /// Both recipes' results for each of [`Self::ports`].
    pub fn run(&self, input: &CodeGrid) -> Result<Vec<[CodeGrid; 2]>> {
        let results = |[quantizer, dequantizer]: &[Kernel; 2]| -> Result<Vec<CodeGrid>> {
            let frame = Frame::whole(input.shape);
            let mut given = frame.extra_inputs(quantizer)?;
            given
                .iter_mut()
                .for_each(|grid| grid.fill(self.numbers[&grid.name]));
            let mut grids = frame.outputs(quantizer)?;
            let mut values = frame.outputs(dequantizer)?;
            // Both recipes draw the same bits.
            frame.run(
                quantizer,
                given.iter().chain([input]),
                &mut grids,
                &RunOptions::new().seed(0),
            )?;
            frame.run(dequantizer, &grids, &mut values, &RunOptions::new())?;
            grids.append(&mut values);
            for grid in grids
                .iter_mut()
                .filter(|grid| matches!(grid.port, Port::Extra(_)))
            {
                let number = self.recipes[0]
                    .extras(self.input)
                    .iter()
                    .position(|extra| extra.name == grid.name);
                grid.outline.port = number.map_or(Port::Input, Port::Extra);
            }
            grids.retain(|grid| self.ports.contains(&grid.port));
            grids.sort_by_key(|grid| self.ports.iter().position(|&port| port == grid.port));
            Ok(grids)
        };
        Ok(results(&self.kernels[0])?
            .into_iter()
            .zip(results(&self.kernels[1])?)
            .map(Into::into)
            .collect())
    }
}

fn describe_output(recipe: &Recipe, input: Dtype, name: &str) -> String {
    match recipe
        .extras(input)
        .iter()
        .find(|extra| extra.is_output && extra.name == name)
    {
        None => "none".to_owned(),
        Some(Extra {
            dtype,
            per: Per::Tile,
            ..
        }) => format!("{dtype} for each {}", recipe.tile()),
        Some(Extra { dtype, per, .. }) => format!("{dtype} per {per}"),
    }
}
