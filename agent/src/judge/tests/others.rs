//! Classifiers, segmenters, encoders and plain tensors.

use super::*;

fn noisy(random: &mut Rng, values: &[f64], noise: f64) -> Vec<f64> {
    values.iter().map(|value| value + noise * normal(random)).collect()
}

fn softmax(logits: &[f64]) -> Vec<f64> {
    let sum: f64 = logits.iter().map(|logit| logit.exp()).sum();
    logits.iter().map(|logit| logit.exp() / sum).collect()
}

#[test]
fn classifiers() {
    type Head = fn(&[f64], usize) -> Tensors;
    fn ranked(row: &[f64]) -> Vec<usize> {
        let mut classes = Vec::from_iter(0..row.len());
        classes.sort_by(|a, b| row[*b].total_cmp(&row[*a]));
        classes
    }
    let heads: [(&str, Head); 4] = [
        ("logits", |logits, width| floats("logits", &[logits.len() / width, width], logits.to_vec())),
        ("probabilities", |logits, width| {
            floats("output", &[logits.len() / width, width, 1, 1], logits.chunks(width).flat_map(softmax))
        }),
        ("logits and the best class", |logits, width| {
            let best = logits.chunks(width).map(|row| ranked(row)[0] as f64);
            let label = [("label".into(), tensor(DType::Int64, &[logits.len() / width], best))];
            floats("y", &[logits.len() / width, width], logits.to_vec()).into_iter().chain(label).collect()
        }),
        ("the top three", |logits, width| {
            let top = || {
                logits
                    .chunks(width)
                    .flat_map(|row| ranked(row).into_iter().take(3).map(|at| (at, softmax(row)[at])))
            };
            let shape = [logits.len() / width, 3];
            let indices = [("indices".into(), tensor(DType::Int32, &shape, top().map(|it| it.0 as f64)))];
            floats("values", &shape, top().map(|it| it.1)).into_iter().chain(indices).collect()
        }),
    ];
    each_run(|random, precision, noise| {
        let (width, batch) = (random.choice([5, 10, 1000]).unwrap(), random.usize(1..4));
        let mut logits: Vec<_> = (0..width * batch).map(|_| 1.5 * normal(random)).collect();
        // In each row the first two classes nearly tie, far above the rest.
        logits.chunks_mut(width).for_each(|row| row[..2].copy_from_slice(&[9.001, 9.0]));
        for (name, head) in heads {
            let mut case =
                Case::new(format!("{width} {name}"), Task::Classify, precision, head(&logits, width));
            case.is_inferred();
            let changed = |change: &dyn Fn(&mut [f64])| {
                let mut logits = logits.clone();
                change(&mut logits[(batch - 1) * width..]);
                head(&logits, width)
            };
            case.passes("noise", &head(&noisy(random, &logits, 4.0 * noise), width));
            case.passes("the tie goes the other way", &changed(&|row| row.swap(0, 1)));
            case.fails("two classes swapped", &changed(&|row| row.swap(0, 4)));
            case.fails("uniform", &changed(&|row| row.fill(1.0)));
            case.fails("another score", &changed(&|row| row[0] += 2.5));
        }
    });
}

#[test]
fn segmenters() {
    type Head<'a> = &'a dyn Fn(&[usize]) -> Tensors;
    each_run(|random, precision, noise| {
        let (height, width, classes) = (random.usize(40..56), random.usize(60..70), random.usize(3..7));
        let (x, y) = (random.usize(4..30), random.usize(4..30));
        // Wavy stripes of the large classes, and a small square of the last.
        let stripe = |at: usize| (at % width + at / width % 7) * (classes - 1) / (width + 7);
        let is_small = |at: usize| (x..x + 4).contains(&(at % width)) && (y..y + 4).contains(&(at / width));
        let mask: Vec<_> =
            (0..height * width).map(|at| if is_small(at) { classes - 1 } else { stripe(at) }).collect();
        let ground: Vec<_> = (0..mask.len() * classes).map(|_| 0.5 * normal(random) - 2.0).collect();
        let score = |mask: &[usize], pixel: usize, class| {
            ground[pixel * classes + class] + 8.0 * f64::from(mask[pixel] == class)
        };
        let numbers = |dtype, mask: &[usize]| {
            [("y".into(), tensor(dtype, &[1, height, width], mask.iter().map(|class| *class as f64)))].into()
        };
        let (pixels, count) = (mask.len(), ground.len());
        let heads: [(&str, Head); 4] = [
            ("class numbers", &|mask| numbers(DType::Int64, mask)),
            ("class numbers as floats", &|mask| numbers(DType::Float32, mask)),
            ("NCHW", &|mask| {
                floats(
                    "y",
                    &[1, classes, height, width],
                    (0..count).map(|at| score(mask, at % pixels, at / pixels)),
                )
            }),
            ("NHWC", &|mask| {
                floats(
                    "seg",
                    &[1, height, width, classes],
                    (0..count).map(|at| score(mask, at / classes, at % classes)),
                )
            }),
        ];
        let borders: Vec<_> = (1..pixels).filter(|at| at % width > 0 && mask[*at] != mask[at - 1]).collect();
        let mut wobbled = mask.clone();
        for at in random.choose_multiple(borders, if noise < 0.01 { 20 } else { 40 }) {
            wobbled[at] = mask[at - 1];
        }
        let each = |class_at: &dyn Fn(usize) -> usize| Vec::from_iter((0..pixels).map(class_at));
        for (name, head) in heads {
            let mut case = Case::new(name.into(), Task::Segment, precision, head(&mask));
            case.is_inferred();
            case.passes("some border pixels", &head(&wobbled));
            case.fails("the small class is gone", &head(&each(&stripe)));
            case.fails("other classes", &head(&each(&|at| (mask[at] + 1) % classes)));
            case.fails("it has moved", &head(&each(&|at| mask[(at + 6) % pixels])));
            case.fails("one class", &head(&each(&|_| 1)));
            case.fails(
                "a blot",
                &head(&each(&|at| {
                    if at % width < 12 && at / width >= height - 4 { classes - 1 } else { mask[at] }
                })),
            );
        }
    });
}

#[test]
fn encoders() {
    each_run(|random, precision, noise| {
        let (tokens, width) = (random.choice([1, 12, 220]).unwrap(), random.choice([64, 96]).unwrap());
        let (name, scale) =
            (random.choice(["last_hidden_state", "y"]).unwrap(), random.choice([0.05, 30.0]).unwrap());
        let small = |at: usize| if at % width == 7 { 0.02 } else { 1.0 };
        let values: Vec<_> = (0..tokens * width).map(|at| small(at) * normal(random)).collect();
        let head = |values: Vec<f64>| {
            floats(name, &[1, tokens, width], values.into_iter().map(|value| value * scale))
        };
        let reference = head(values.clone());
        let mut case = Case::new(format!("{tokens} tokens"), Task::Embed, precision, reference.clone());
        case.is_inferred();
        case.passes("a cosine of 0.9995, or INT8's", &head(noisy(random, &values, 0.03 + 2.0 * noise)));
        let token = random.usize(..tokens);
        let in_token = |change: fn(usize, f64) -> f64| {
            map_floats(&reference, |at, value| if at / width == token { change(at, value) } else { value })
        };
        case.fails("a token is zero", &in_token(|_, _| 0.0));
        case.fails("a token is longer", &in_token(|_, value| 1.6 * value));
        case.fails("a token has turned", &in_token(|at, value| if at % 3 == 0 { -value } else { value }));
        if tokens > 1 {
            case.fails(
                "a small dimension is gone",
                &map_floats(&reference, |at, value| if at % width == 7 { 0.0 } else { value }),
            );
        }
    });
}

#[test]
fn a_token_may_stray_only_where_the_errors_of_the_others_lead_up_to_it() {
    let random = &mut Rng::with_seed(1);
    let values: Vec<_> = (0..300 * 64).map(|_| normal(random)).collect();
    let head = |values: Vec<f64>| floats("hidden", &[1, 300, 64], values);
    let mut case = Case::new("tokens".into(), Task::Embed, Precision::Fp16, head(values.clone()));
    let mut with_errors = |first: f64, others: fn(f64) -> f64| {
        let error = |token: usize| if token == 0 { first } else { others(token as f64) };
        head(values.iter().enumerate().map(|(at, value)| value + error(at / 64) * normal(random)).collect())
    };
    case.passes("as Whisper in FP16", &with_errors(0.4, |rank| 0.1 / rank));
    case.fails("the others are exact", &with_errors(0.4, |_| 0.0));
    case.fails("it has overflowed", &with_errors(1.2, |rank| 0.1 / rank));
}

#[test]
fn tensors_whose_channels_differ_in_size() {
    each_run(|random, precision, noise| {
        let shapes: [(&[usize], usize); 6] = [
            (&[1, 6, 24, 24], 576),
            (&[2, 24, 24, 6], 1),
            (&[1, 6, 600], 600),
            (&[1, 600, 6], 1),
            (&[600, 6], 1),
            (&[1, 3, 14, 14, 6], 1),
        ];
        for (shape, stride) in shapes {
            let mut sizes = [600.0, random.choice([300.0, 2.0]).unwrap(), 5.0, 1.0, 0.3, 0.002];
            random.shuffle(&mut sizes);
            let size = |at: usize| sizes[at / stride % 6];
            let units: Vec<_> = (0..shape.iter().product()).map(|_| normal(random)).collect();
            let head = |units: Vec<f64>| {
                floats("y", shape, units.iter().enumerate().map(|(at, unit)| unit * size(at)))
            };
            let reference = head(units.clone());
            let mut case = Case::new(format!("{shape:?}"), Task::Tensors, precision, reference.clone());
            case.passes("noise", &head(noisy(random, &units, noise)));
            case.passes(
                "a few outliers",
                &map_floats(
                    &reference,
                    |at, value| if at % 1000 == 9 { value * 0.9 + 0.03 * size(at) } else { value },
                ),
            );
            case.fails(
                "the small channel is gone",
                &map_floats(&reference, |at, value| if size(at) < 0.01 { 0.0 } else { value }),
            );
            case.fails(
                "one wild value",
                &map_floats(&reference, |at, value| if at == 9 { 40.0 * size(at) } else { value }),
            );
        }
    });
}

#[test]
fn a_few_values_of_mixed_sizes_and_whole_numbers() {
    let mut case = Case::new(
        "a pose".into(),
        Task::Tensors,
        Precision::Fp16,
        floats("y", &[1, 4], [512.3, 300.1, 0.004, 0.9]),
    );
    case.passes("a value near zero is off", &floats("y", &[1, 4], [512.6, 300.0, 0.006, 0.9]));
    case.fails("the small one is gone", &floats("y", &[1, 4], [512.3, 300.1, 0.004, 0.0]));
    let random = &mut Rng::with_seed(1);
    let batch =
        floats("y", &[4, 64], (0..256).map(|at| normal(random) * if at % 64 == 9 { 0.01 } else { 100.0 }));
    let mut case = Case::new("four rows".into(), Task::Tensors, Precision::Fp16, batch.clone());
    case.fails(
        "the small column is gone",
        &map_floats(&batch, |at, value| if at % 64 == 9 { 0.0 } else { value }),
    );
    let numbers = |dtype, last| Tensors::from([("y".into(), tensor(dtype, &[2], [900.0, last]))]);
    for dtype in [DType::Int64, DType::Float32] {
        let mut case = Case::new("tokens".into(), Task::Tensors, Precision::Int8, numbers(dtype, 901.0));
        case.fails("the next number", &numbers(DType::Int32, 902.0));
    }
}
