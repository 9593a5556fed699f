//! Seeded outputs of every layout: what an honest engine gives passes, and each kind of damage fails.

mod detectors;
mod others;

use super::Judge;
use crate::base::{Code, Result};
use crate::model::tensor::{DType, Tensor};
use crate::release::recipe::Precision;
use crate::release::samples::{Reference, Task, Tensors};
use fastrand::Rng;

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("STOKER_JUDGE_SEEDS").map_or(4, |count| count.parse().unwrap())
}

fn uniform(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * random.f64()
}

/// Nearly so: the sum of three uniform numbers.
fn normal(random: &mut Rng) -> f64 {
    2.0 * (random.f64() + random.f64() + random.f64()) - 3.0
}

fn tensor(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Tensor {
    Tensor::from_values(dtype, shape.iter().map(|size| *size as u64).collect(), values.into_iter()).unwrap()
}

fn floats(name: &str, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Tensors {
    [(name.into(), tensor(DType::Float32, shape, values))].into()
}

fn map_floats(outputs: &Tensors, change: impl Fn(usize, f64) -> f64) -> Tensors {
    let changed = |old: &Tensor| {
        let values = old.values().enumerate().map(|(index, value)| change(index, value));
        Tensor::from_values(old.dtype(), old.shape().into(), values).unwrap()
    };
    let each = |old: &Tensor| if old.dtype().is_float() { changed(old) } else { old.clone() };
    outputs.iter().map(|(name, old)| (name.clone(), each(old))).collect()
}

/// One model's reference, and what is asked of the judge about it.
struct Case {
    name: String,
    task: Task,
    precision: Precision,
    /// With the task named, and with it inferred.
    judges: [Judge; 2],
    reference: Reference,
}

impl Case {
    fn new(name: String, task: Task, precision: Precision, outputs: Tensors) -> Self {
        let reference = Reference { outputs, ..Reference::default() };
        let judges = [Some(task), None].map(|named| {
            let mut judge = Judge::new(named, precision, None);
            judge.study(&reference).and_then(|()| judge.refuse_weak_task()).expect(&name);
            judge
        });
        let mut case = Self { name, task, precision, judges, reference };
        let zeros = map_floats(&case.reference.outputs, |_, _| 0.0);
        if zeros != case.reference.outputs {
            case.fails("all zeros", &zeros);
            case.fails(
                "NaN",
                &map_floats(&case.reference.outputs, |at, value| if at == 1 { f64::NAN } else { value }),
            );
        }
        case
    }

    fn is_inferred(&self) {
        assert_eq!(self.judges[1].task(), self.task, "{}", self.name);
    }

    /// Whatever an engine does, it rounds its outputs to FP16 too.
    fn verdicts(&mut self, found: &Tensors) -> [Result<()>; 2] {
        let rounded = map_floats(found, |_, value| half::f16::from_f64(value).into());
        self.judges.each_mut().map(|judge| judge.check(&self.reference, &rounded))
    }

    fn passes(&mut self, what: &str, found: &Tensors) {
        assert_eq!(self.verdicts(found), [Ok(()), Ok(())], "{} in {}: {what}", self.name, self.precision);
    }

    fn fails(&mut self, what: &str, found: &Tensors) {
        let codes = self.verdicts(found).map(|verdict| verdict.err().map(|error| error.code));
        assert_eq!(codes, [Some(Code::WrongOutputs); 2], "{} in {}: {what}", self.name, self.precision);
    }
}

/// Each seed in FP16 and in INT8, with the noise that such engines have, as a share of a value.
fn each_run(mut test: impl FnMut(&mut Rng, Precision, f64)) {
    for seed in seeds() {
        for (precision, noise) in [(Precision::Fp16, 0.003), (Precision::Int8, 0.03)] {
            println!("seed {seed}");
            test(&mut Rng::with_seed(seed), precision, noise);
        }
    }
}

/// Small outputs of sizes, values and names that each layout looks for, in any mix.
fn odd_outputs(random: &mut Rng, shapes: &[(&str, Vec<usize>)]) -> Tensors {
    let output = |(name, shape): &(&str, Vec<usize>)| {
        let (dtype, kind) =
            (random.choice([DType::Float32, DType::Float32, DType::Int32]).unwrap(), random.u8(..6));
        let values = (0..shape.iter().product()).map(|at: usize| match kind {
            0 => 0.0,
            1 => random.f64(),
            2 => f64::from(random.u8(..3)),
            3 => normal(random) * 1e38,
            4 => [10.0, 10.0, 50.0, 50.0, random.f64(), 1.0][at % 6],
            _ => normal(random),
        });
        ((*name).into(), tensor(dtype, shape, values))
    };
    shapes.iter().map(output).collect()
}

#[test]
fn no_output_upsets_the_judge_and_each_agrees_with_itself() {
    for seed in 0..250 * seeds().end {
        let random = &mut Rng::with_seed(seed);
        let size = |random: &mut Rng| random.choice([0, 1, 1, 1, 2, 4, 4, 5, 6, 7, 16]).unwrap();
        let shared = Vec::from_iter((0..random.usize(..3)).map(|_| size(random)));
        let names = random.choose_multiple(
            ["boxes", "logits", "num", "labels", "mask", "hidden", "y"],
            1 + seed as usize % 4,
        );
        let shape = |name| {
            (name, shared.iter().copied().chain((0..random.usize(..3)).map(|_| size(random))).collect())
        };
        let mut shapes: Vec<(&str, Vec<_>)> = names.into_iter().map(shape).collect();
        let reference = Reference { outputs: odd_outputs(random, &shapes), ..Reference::default() };
        if seed % 5 == 0 {
            shapes[0].1.iter_mut().take(1).for_each(|first| *first = size(random));
        }
        let found = odd_outputs(random, &shapes);
        for task in [None, Some(Task::Detect), Some(Task::Classify), Some(Task::Segment), Some(Task::Embed)] {
            let mut judge = Judge::new(task, Precision::Fp16, None);
            if judge.study(&reference).is_ok() {
                assert_eq!(
                    judge.check(&reference, &reference.outputs),
                    Ok(()),
                    "seed {seed}: {task:?} {shapes:?}"
                );
                let verdict = judge.check(&reference, &found);
                assert!(verdict.err().is_none_or(|error| error.code == Code::WrongOutputs));
            }
        }
    }
}
