//! What a conversion does, for its caller.

use super::model::{Role, is_convertible};
use super::plan::{Choices, Plan, Planned};

/// What a conversion writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The mix's full name, such as `Q4_K_M`.
    pub mix: &'static str,
    /// Each tensor, in the output's order.
    pub tensors: Vec<TensorSummary>,
    /// The size of the input, with all its shards.
    pub input_bytes: u64,
    /// The size of the output.
    pub output_bytes: u64,
    /// What the user may not expect, in sentences.
    pub warnings: Vec<String>,
}

/// What becomes of one tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorSummary {
    /// The tensor's name.
    pub name: String,
    /// Its shape, with the length of a row last.
    pub shape: Vec<usize>,
    /// Its type in the input, such as `F16`.
    pub input_type: &'static str,
    /// Its type in the output, such as `Q4_K`. If that is the same, the tensor is copied.
    pub output_type: &'static str,
    /// Its size in the output.
    pub output_bytes: u64,
    /// Whether the imatrix guides its quantization.
    pub has_importance: bool,
}

impl Summary {
    pub(super) fn of(plan: &Plan, choices: &Choices, header_bytes: usize) -> Self {
        let tensor = |own: &Planned| TensorSummary {
            name: own.source.name.clone(),
            shape: own.source.shape(),
            input_type: own.source.kind.name(),
            output_type: own.target.kind.name(),
            output_bytes: own.target.bytes() as u64,
            has_importance: own.importance.is_some(),
        };
        let of_tensors = [misfits(plan), unguided(plan)].into_iter().flatten();
        Self {
            mix: plan.mix.name(),
            tensors: plan.tensors.iter().map(tensor).collect(),
            input_bytes: plan.input.data.length,
            output_bytes: header_bytes as u64 + plan.data_bytes(),
            warnings: idle_choices(plan, choices)
                .into_iter()
                .chain(of_tensors)
                .collect(),
        }
    }

    /// The mean size of a value in the output's tensors.
    pub fn bits_per_value(&self) -> f64 {
        let values = self
            .tensors
            .iter()
            .map(|own| own.shape.iter().product::<usize>() as f64);
        let bits = self.tensors.iter().map(|own| 8.0 * own.output_bytes as f64);
        bits.sum::<f64>() / values.sum::<f64>().max(1.0)
    }
}

/// The choices that llama-quantize takes, and that change nothing in this model.
fn idle_choices(plan: &Plan, choices: &Choices) -> Vec<String> {
    let weights = || {
        plan.tensors
            .iter()
            .map(|own| own.source)
            .filter(|own| is_convertible(own))
    };
    let mut warnings = Vec::new();
    for (pattern, _) in &choices.tensor_types {
        let cause = if choices.is_uniform() {
            "a pure or unquantized mix takes no patterns"
        } else if weights().any(|own| pattern.is_match(&own.name)) {
            continue;
        } else {
            "it matches no weight"
        };
        warnings.push(format!(
            "the pattern {:?} changes nothing: {cause}",
            pattern.as_str()
        ));
    }
    let with_role = |role| {
        let mut tensors = plan.tensors.iter();
        tensors.find(|own| Role::of(&own.source.name) == role)
    };
    if with_role(Role::Output).is_none() {
        let advice = "if the embedding serves as one, choose the embedding's type";
        if choices.leaves_output {
            warnings.push(format!("there is no output tensor to leave; {advice}"));
        }
        let given = with_role(Role::Embedding).map(|own| own.misfit.unwrap_or(own.target.kind));
        if let Some(kind) = choices.output_type.filter(|&kind| Some(kind) != given) {
            warnings.push(format!(
                "there is no output tensor to make {kind}; {advice}"
            ));
        }
    }
    warnings
}

fn misfits(plan: &Plan) -> Option<String> {
    let mut misfits = plan
        .tensors
        .iter()
        .filter_map(|own| Some((own, own.misfit?)));
    let (first, wanted) = misfits.next()?;
    Some(format!(
        "{:?} is {}, since its rows of {} are not whole blocks of {wanted}{}",
        first.source.name,
        first.target.kind,
        first.source.columns(),
        likewise(misfits.count())
    ))
}

/// The embedding and the output usually have no entry.
fn unguided(plan: &Plan) -> Option<String> {
    plan.imatrix?;
    let mut unguided = plan.tensors.iter().filter(|own| {
        own.is_converted()
            && own.importance.is_none()
            && own.target.kind.preset(true).is_some()
            && !matches!(Role::of(&own.source.name), Role::Embedding | Role::Output)
    });
    let name = &unguided.next()?.source.name;
    Some(format!(
        "{name:?} is quantized without importance, since the imatrix has no entry for it{}",
        likewise(unguided.count())
    ))
}

fn likewise(count: usize) -> String {
    match count {
        0 => String::new(),
        _ => format!("; likewise {count} more"),
    }
}
