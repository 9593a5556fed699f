//! One made-up scene, as each family of detectors would give it.

use super::*;

#[derive(Clone)]
struct Anchor {
    /// Centre and size, in pixels.
    bounds: [f64; 4],
    logits: Vec<f64>,
    extras: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Head {
    Yolov8,
    Yolov8Rows,
    Yolov8Masks,
    Yolov8Pose,
    Yolov5,
    EndToEnd,
    EndToEndMasks,
    Thresholded,
    EfficientNms,
    Detr,
    DetrSigmoid,
}

impl Anchor {
    fn scores(&self) -> Vec<f64> {
        self.logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect()
    }

    fn best(&self) -> (f64, f64) {
        let (class, score) =
            self.scores().into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        (class as f64, score)
    }

    fn corners(&self) -> Vec<f64> {
        let [x, y, width, height] = self.bounds;
        vec![x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0]
    }
}

const SIDE: usize = 8;
const CELL: f64 = 80.0;

/// The first anchor is a sure object, and the next few are any from unsure to sure.
fn scene(random: &mut Rng, head: Head, classes: usize) -> Vec<Anchor> {
    let objects = random.usize(1..12);
    let mut cells: Vec<_> = (0..SIDE * SIDE).collect();
    random.shuffle(&mut cells);
    let anchor = |(index, cell): (usize, usize)| {
        let [x, y] = [cell % SIDE, cell / SIDE].map(|at| (at as f64 + 0.5) * CELL);
        let mut logits: Vec<_> = (0..classes).map(|_| normal(random) - 8.0).collect();
        if index < objects {
            logits[random.usize(..classes)] = uniform(random, if index == 0 { 2.0 } else { -1.5 }, 3.0);
        }
        let extras = match head {
            Head::Yolov8Masks | Head::EndToEndMasks => (0..32).map(|_| normal(random)).collect(),
            Head::Yolov8Pose => (0..5)
                .flat_map(|_| [x + 10.0 * normal(random), y + 10.0 * normal(random), random.f64()])
                .collect(),
            _ => Vec::new(),
        };
        Anchor { bounds: [x, y, uniform(random, 20.0, 70.0), uniform(random, 20.0, 70.0)], logits, extras }
    };
    cells.into_iter().enumerate().map(anchor).collect()
}

fn table(name: &str, images: &[Vec<Vec<f64>>], transposed: bool) -> Tensors {
    let (rows, width) = (images[0].len(), images[0][0].len());
    if transposed {
        let columns =
            images.iter().flat_map(|image| (0..width).flat_map(|at| image.iter().map(move |row| row[at])));
        floats(name, &[images.len(), width, rows], columns)
    } else {
        floats(name, &[images.len(), rows, width], images.concat().concat())
    }
}

fn outputs(head: Head, scenes: &[Vec<Anchor>]) -> Tensors {
    let each = |row: &dyn Fn(&Anchor) -> Vec<f64>| {
        Vec::from_iter(scenes.iter().map(|scene| Vec::from_iter(scene.iter().map(row))))
    };
    let listed = |threshold: f64| {
        let mut images =
            each(&|it| [it.corners(), vec![it.best().1, it.best().0], it.extras.clone()].concat());
        for rows in &mut images {
            rows.sort_by(|a, b| b[4].total_cmp(&a[4]));
            rows.truncate(20);
            rows.iter_mut().filter(|row| row[4] < threshold).for_each(|row| row.fill(0.0));
        }
        images
    };
    let normalised = || table("pred_boxes", &each(&|it| it.bounds.map(|value| value / 640.0).into()), false);
    match head {
        Head::Yolov8 | Head::Yolov8Masks | Head::Yolov8Pose | Head::Yolov8Rows => table(
            "output0",
            &each(&|it| [it.bounds.into(), it.scores(), it.extras.clone()].concat()),
            head != Head::Yolov8Rows,
        ),
        Head::Yolov5 => {
            let shares =
                |it: &Anchor| Vec::from_iter(it.scores().iter().map(|score| 0.98 * score / it.best().1));
            table("output0", &each(&|it| [it.bounds.into(), vec![it.best().1], shares(it)].concat()), false)
        }
        Head::EndToEnd | Head::EndToEndMasks => table("output0", &listed(0.0), false),
        Head::Thresholded => table("output0", &listed(0.4), false),
        Head::EfficientNms => {
            let (images, batch) = (listed(0.25), scenes.len());
            let column = |at: usize| images.concat().into_iter().map(move |row| row[at]);
            let counts = images.iter().map(|rows| rows.iter().filter(|row| row[4] > 0.0).count() as f64);
            let boxes = images.concat().into_iter().flat_map(|row| row[..4].to_vec());
            [
                ("num_dets".into(), tensor(DType::Int32, &[batch, 1], counts)),
                ("a".into(), tensor(DType::Float32, &[batch, 20, 4], boxes)),
                ("b".into(), tensor(DType::Float32, &[batch, 20], column(4))),
                ("c".into(), tensor(DType::Int32, &[batch, 20], column(5))),
            ]
            .into()
        }
        Head::Detr => {
            let logits = each(&|it| it.logits.iter().chain(&[0.0]).map(|logit| logit + 2.0).collect());
            table("logits", &logits, false).into_iter().chain(normalised()).collect()
        }
        Head::DetrSigmoid => {
            table("logits", &each(&|it| it.logits.clone()), false).into_iter().chain(normalised()).collect()
        }
    }
}

type Damage = fn(usize, &mut Anchor);

fn check(head: Head) {
    each_run(|random, precision, noise| {
        let (classes, batch) = (random.choice([1, 2, 3, 4, 20]).unwrap(), random.usize(1..3));
        let scenes: Vec<_> = (0..batch).map(|_| scene(random, head, classes)).collect();
        let name = format!("{head:?} of {classes} classes");
        let mut case = Case::new(name, Task::Detect, precision, outputs(head, &scenes));
        case.is_inferred();
        // Only the last image changes, so that the first cannot speak for it.
        let mut changed = |change: &mut dyn FnMut(&mut Rng, usize, &mut Anchor)| {
            let mut scenes = scenes.clone();
            scenes[batch - 1]
                .iter_mut()
                .enumerate()
                .for_each(|(index, anchor)| change(random, index, anchor));
            random.shuffle(&mut scenes[batch - 1]);
            outputs(head, &scenes)
        };
        case.passes(
            "noise, and another order",
            &changed(&mut |random, _, anchor| {
                anchor.logits.iter_mut().for_each(|logit| *logit += 4.0 * noise * normal(random));
                anchor.bounds.iter_mut().for_each(|value| *value += 30.0 * noise * normal(random));
                anchor.extras.iter_mut().for_each(|value| *value += noise * normal(random));
            }),
        );
        let mut damages: Vec<(&str, Damage)> = vec![
            ("no scores", |_, it| it.logits.fill(-30.0)),
            ("lower scores", |_, it| it.logits.iter_mut().for_each(|logit| *logit -= 3.5)),
            ("one is missing", |index, it| {
                it.logits.iter_mut().filter(|_| index == 0).for_each(|logit| *logit = -8.0)
            }),
            ("one is spurious", |index, it| it.logits[0] += if index == 40 { 13.0 } else { 0.0 }),
            ("all have moved", |_, it| it.bounds[0] += 0.6 * it.bounds[2]),
            ("one has moved", |index, it| it.bounds[1] += if index == 0 { 0.6 * it.bounds[3] } else { 0.0 }),
        ];
        if classes > 1 {
            damages.push(("other classes", |_, it| it.logits.rotate_left(1)));
        }
        if matches!(head, Head::Yolov8Masks | Head::EndToEndMasks | Head::Yolov8Pose) {
            damages.push(("no extras", |_, it| it.extras.fill(0.0)));
            damages.push(("extras out of order", |_, it| it.extras.reverse()));
        }
        if head == Head::Yolov8Pose {
            damages
                .push(("a keypoint has moved", |_, it| it.extras[3] += 0.8 * it.bounds[2].max(it.bounds[3])));
        }
        for (what, damage) in damages {
            case.fails(what, &changed(&mut |_, index, anchor| damage(index, anchor)));
        }
    });
}

#[test]
fn anchors_of_yolov5_to_11() {
    [Head::Yolov8, Head::Yolov8Rows, Head::Yolov8Masks, Head::Yolov8Pose, Head::Yolov5]
        .into_iter()
        .for_each(check);
}

#[test]
fn lists_of_detections() {
    [Head::EndToEnd, Head::EndToEndMasks, Head::Thresholded, Head::EfficientNms].into_iter().for_each(check);
}

#[test]
fn queries_of_detr() {
    [Head::Detr, Head::DetrSigmoid].into_iter().for_each(check);
}

/// A square of 100 pixels with its left edge at `x`.
fn row(x: f64, score: f64) -> Vec<f64> {
    vec![x, 50.0, x + 100.0, 150.0, score, 1.0]
}

fn list(rows: &[Vec<f64>], room: usize) -> Tensors {
    floats("output0", &[1, room, 6], rows.concat().into_iter().chain(std::iter::repeat(0.0)).take(6 * room))
}

#[test]
fn a_near_tie_may_change_what_a_threshold_a_top_k_or_nms_lets_through() {
    let case =
        |rows: &[Vec<f64>], room| Case::new("a list".into(), Task::Detect, Precision::Fp16, list(rows, room));
    let sure = row(0.0, 0.9);
    let mut threshold = case(&[sure.clone(), row(300.0, 0.502)], 5);
    threshold.passes("one fell below 0.5", &list(&[row(0.0, 0.9)], 5));
    threshold.passes("one rose above it", &list(&[sure.clone(), row(300.0, 0.502), row(500.0, 0.501)], 5));
    threshold.fails("a likely one came", &list(&[sure.clone(), row(500.0, 0.6), row(300.0, 0.502)], 5));
    threshold.fails("one came twice", &list(&[sure.clone(), sure.clone(), row(300.0, 0.502)], 5));
    case(&[sure.clone(), row(300.0, 0.54)], 5).fails("one well above it fell", &list(&[row(0.0, 0.9)], 5));

    let mut nms = case(&[sure.clone(), row(22.0, 0.8), row(300.0, 0.3)], 5);
    nms.passes("one at an overlap of 0.64 was suppressed", &list(&[sure.clone(), row(300.0, 0.3)], 5));
    nms.passes("another anchor survived", &list(&[sure.clone(), row(22.0, 0.8), row(310.0, 0.3)], 5));

    let full: Vec<_> =
        (0..12).map(|index| row(200.0 * f64::from(index), 0.95 - 0.01 * f64::from(index))).collect();
    let replaced = |place: usize| {
        let mut rows = full.clone();
        rows[place] = row(2600.0, rows[place][4]);
        list(&rows, 12)
    };
    let mut top_k = case(&full, 12);
    top_k.passes("another took the last place", &replaced(11));
    top_k.fails("another took the first place", &replaced(0));
}

#[test]
fn a_list_with_nothing_confident_is_judged_by_its_weaker_rows() {
    let rows = |left: f64| {
        Vec::from_iter((1..=20).rev().map(|n| row(left + 150.0 * f64::from(n), 0.01 * f64::from(n))))
    };
    let reference = Reference { outputs: list(&rows(0.0), 20), ..Reference::default() };
    let mut judge = Judge::new(None, Precision::Fp16, None);
    judge.study(&reference).unwrap();
    assert_eq!(judge.check(&reference, &list(&rows(0.5), 20)), Ok(()));
    assert!(judge.check(&reference, &list(&rows(60.0), 20)).unwrap_err().message.contains("below 0.25"));
}

#[test]
fn the_count_of_efficient_nms_must_be_that_of_its_rows() {
    let right = outputs(Head::EfficientNms, &[scene(&mut Rng::with_seed(1), Head::EfficientNms, 3)]);
    let mut case = Case::new("EfficientNMS".into(), Task::Detect, Precision::Fp16, right.clone());
    for count in [-1.0, 0.0, 19.0, 21.0] {
        let mut found = right.clone();
        found.insert("num_dets".into(), tensor(DType::Int32, &[1, 1], [count]));
        case.fails(&format!("a count of {count}"), &found);
    }
}

#[test]
fn a_list_without_padding_may_be_longer_or_shorter() {
    let unbatched = |rows: &[Vec<f64>]| floats("detections", &[rows.len(), 6], rows.concat());
    let rows = [row(0.0, 0.9), row(300.0, 0.251)];
    let mut case = Case::new("a list".into(), Task::Detect, Precision::Fp16, unbatched(&rows));
    case.passes("the weakest is gone", &unbatched(&rows[..1]));
    case.fails("all are gone", &unbatched(&[]));
}

#[test]
fn outputs_beside_the_detections_are_judged_too() {
    let random = &mut Rng::with_seed(1);
    let prototypes = floats("output1", &[1, 32, 8, 8], (0..2048).map(|_| normal(random)));
    let detections = outputs(Head::Yolov8Masks, &[scene(random, Head::Yolov8Masks, 3)]);
    let with = |prototypes: Tensors| Tensors::from_iter(detections.clone().into_iter().chain(prototypes));
    for task in [Task::Detect, Task::Segment] {
        let mut case = Case::new("YOLO with masks".into(), task, Precision::Fp16, with(prototypes.clone()));
        case.passes("rounding", &with(prototypes.clone()));
        case.fails(
            "a prototype is gone",
            &with(map_floats(&prototypes, |at, value| if at < 64 { 0.0 } else { value })),
        );
    }
}
