//! Two recipes, and what can be compared between them.

use narrowcast_ir::internal::{Port, Stored};

use crate::analysis::probe::{CodeGrid, Frame, Numbers};
use crate::{Backend, Dtype, Extra, Kernel, Operation, Part, Per, Recipe, Result, RunOptions};

pub(crate) struct Pair {
    pub recipes: [Recipe; 2],
    pub input: Dtype,
    /// The inputs of both.
    pub numbers: Numbers,
    /// The parts and the outputs that both store in one layout, then the values that come back; the
    /// most telling first. A field or an output has its number in the first recipe.
    pub ports: Vec<Port>,
    /// For each recipe, what quantizes and what dequantizes to f32.
    kernels: [[Kernel; 2]; 2],
}

impl Pair {
    pub fn new(
        recipes: [Recipe; 2],
        input: Dtype,
        numbers: Numbers,
        may_be_large: bool,
    ) -> Result<Self> {
        // The reference evaluator is what a recipe means, and it is what the traces show. But it
        // would take minutes over loops or large tensors, so those get compiled code where they can.
        let kernel = |recipe: &Recipe, operation| {
            let builder = Kernel::builder(recipe, operation, input).output(Dtype::F32);
            let on = |backend| builder.clone().backend(backend).compile();
            if recipe.definition(input).loops.is_empty() && !may_be_large {
                on(Backend::Reference)
            } else {
                on(Backend::Auto).or_else(|_| on(Backend::Reference))
            }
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

        let layout = |recipe: &Recipe, name: &str| {
            let definition = recipe.definition(input);
            let stored = definition.stored(recipe.part(name)?);
            Some((
                stored.format.bits(),
                stored.per(),
                definition.tile_of(stored),
            ))
        };
        let is_alike = |stored: &&Stored| {
            let name = a.part_name(stored.part);
            layout(a, name) == layout(b, name)
        };
        let mut parts = Vec::from_iter(a.definition(input).parts.iter().filter(is_alike));
        parts.sort_by_key(|stored| std::cmp::Reverse(stored.scope));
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
            .map(|stored| Port::Part(stored.part))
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

    /// What reports call one of [`Self::ports`].
    pub fn name_of(&self, port: Port) -> String {
        match port {
            Port::Extra(number) => &self.recipes[0].extras(self.input)[number].name,
            Port::Part(part) => self.recipes[0].part_name(part),
            _ => "values",
        }
        .to_owned()
    }

    /// A line for each part or output that one recipe lacks, or stores in another format or for
    /// another tile.
    pub fn unlike_parts(&self) -> Vec<String> {
        let describe = |recipe: &Recipe, name: &str| {
            let definition = recipe.definition(self.input);
            match recipe.part(name).map(|part| definition.stored(part)) {
                None => "none".to_owned(),
                Some(stored) if stored.per() == Per::Tile => {
                    format!("{} for each {}", stored.format, definition.tile_of(stored))
                }
                Some(stored) if stored.part.field_number().is_some() => {
                    format!("{} per {}", stored.format, stored.per())
                }
                Some(stored) => stored.format.to_string(),
            }
        };
        let mut lines = Vec::new();
        let fields = self
            .recipes
            .iter()
            .flat_map(|recipe| recipe.fields().map(|(name, _)| name));
        for name in Part::OF_ROWS
            .iter()
            .map(|part| part.name() as &str)
            .chain(fields)
        {
            let [a, b] = self.recipes.each_ref().map(|recipe| describe(recipe, name));
            let line = format!("{name}: {a} in A, {b} in B");
            if a != b && !lines.contains(&line) {
                lines.push(line);
            }
        }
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
            for grid in grids
                .iter_mut()
                .filter(|grid| matches!(grid.port, Port::Part(_)))
            {
                grid.outline.port = self.recipes[0]
                    .part(&grid.name)
                    .map_or(Port::Input, Port::Part);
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
