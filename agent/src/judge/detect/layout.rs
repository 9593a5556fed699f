//! Finds a detector's boxes, scores and classes among its outputs, by their shapes and values.

use crate::judge::array::{Array, Arrays, are_probabilities, are_whole, largest, mean, quantile};
use std::ops::Range;

/// The score from which apps commonly report a detection.
pub const CONFIDENT: f32 = 0.25;
pub const KNOWN: &str = "[B, 4+C, N] as YOLOv8 to 11, [B, N, 5+C] as YOLOv5, [B, N, 6] as end-to-end heads, \
    boxes with scores and classes as EfficientNMS, or logits and boxes as DETR";

/// Some columns of an output that holds a table for each image.
#[derive(Clone)]
pub struct Columns {
    pub output: String,
    /// Of the whole table.
    pub width: usize,
    /// Each column lies in one piece, as in `[B, 4+C, N]`.
    pub transposed: bool,
    pub range: Range<usize>,
}

/// What turns an output's values into scores from 0 to 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    None,
    Sigmoid,
    /// The last class means "no object".
    Softmax,
}

/// Where a row's class and score are.
pub enum Scores {
    /// Every row scores every class, and the app picks from them.
    PerClass { classes: Columns, objectness: Option<Columns>, activation: Activation },
    /// The model has picked: each row is a detection. `count` names the output that says how many are.
    Listed { score: Columns, class: Columns, count: Option<String> },
}

/// Where a detector's outputs hold each part of a detection.
pub struct Layout {
    pub images: usize,
    pub boxes: Columns,
    /// Two corners, and not a centre and a size.
    pub corners: bool,
    pub scores: Scores,
    /// Mask coefficients, keypoints, angles: whatever else belongs to a row.
    pub extras: Vec<Columns>,
    /// Nothing but a detector is likely to give such outputs.
    pub is_likely: bool,
}

/// An output read as a table for each image.
#[derive(Clone, Copy)]
struct Table<'a> {
    array: &'a Array<'a>,
    images: usize,
    rows: usize,
    width: usize,
    transposed: bool,
}

impl<'a> Table<'a> {
    fn of(array: &'a Array<'a>) -> Option<Self> {
        let (images, rows, width) = match array.shape[..] {
            [rows, width] => (1, rows, width),
            [images, rows, width] | [images, 1, rows, width] | [images, rows, 1, width] => {
                (images, rows, width)
            }
            _ => return None,
        };
        // An empty list may state any number of images.
        ((1..=array.values.len().max(1024)).contains(&images) && width > 0).then_some(Self {
            array,
            images,
            rows,
            width,
            transposed: false,
        })
    }

    /// Another output with something for each of this one's rows.
    fn beside(&self, array: &'a Array<'a>) -> Option<Self> {
        let each = match array.shape[..] {
            [images, rows, ref each @ ..] if (images, rows) == (self.images, self.rows) => each,
            [rows, ref each @ ..] if (1, rows) == (self.images, self.rows) => each,
            _ => return None,
        };
        let width = each.iter().try_fold(1usize, |width, size| width.checked_mul(*size))?;
        (array.name != self.array.name && width > 0).then_some(Self { array, width, ..*self })
    }

    fn turned(self) -> Self {
        Self { rows: self.width, width: self.rows, transposed: true, ..self }
    }

    fn columns(&self, range: Range<usize>) -> Columns {
        Columns { output: self.array.name.into(), width: self.width, transposed: self.transposed, range }
    }

    fn all(&self) -> Columns {
        self.columns(0..self.width)
    }

    /// Over all images.
    fn column(&self, column: usize) -> Vec<f32> {
        let values = &self.array.values;
        if self.transposed {
            values.chunks(self.rows).skip(column).step_by(self.width).flatten().copied().collect()
        } else {
            values.iter().skip(column).step_by(self.width).copied().collect()
        }
    }

    /// Whether the four columns from `first` are corners; nothing if they are no boxes at all.
    fn has_corners(&self, first: usize) -> Option<bool> {
        self.has_corners_in(first, 0..self.images * self.rows)
    }

    fn has_corners_in(&self, first: usize, rows: impl Iterator<Item = usize>) -> Option<bool> {
        let [a, b, c, d] = [0, 1, 2, 3].map(|offset| self.column(first + offset));
        let used: Vec<_> = rows.filter(|row| [&a, &b, &c, &d].iter().any(|v| v[*row] != 0.0)).collect();
        // Rows of background need not make sense.
        let mostly = |test: &dyn Fn(usize) -> bool| {
            10 * used.iter().filter(|row| test(**row)).count() >= 9 * used.len()
        };
        if mostly(&|row| c[row] >= a[row] && d[row] >= b[row]) {
            Some(true)
        } else {
            mostly(&|row| c[row] >= 0.0 && d[row] >= 0.0).then_some(false)
        }
    }

    /// The best of these columns, for each row.
    fn best(&self, columns: Range<usize>) -> Vec<f32> {
        let larger = |a: Vec<f32>, b: Vec<f32>| a.iter().zip(b).map(|(a, b)| a.max(b)).collect();
        columns.map(|column| self.column(column)).reduce(larger).unwrap_or_default()
    }

    /// YOLOv5 multiplies each class by the fifth column. There, background has a likely class all the
    /// same, and what has a likely class is mostly an object.
    fn has_objectness(&self, scores: &Range<usize>) -> bool {
        if self.transposed || scores.len() < 2 {
            return false;
        }
        let (fifth, classes) = (self.column(4), self.best(5..scores.end));
        let pairs = || fifth.iter().zip(&classes);
        let both = pairs().filter(|(fifth, class)| *fifth * *class >= CONFIDENT).count();
        let either = pairs().filter(|(fifth, class)| fifth.max(**class) >= 0.5).count();
        quantile(classes.iter().copied(), 0.5) >= 0.1 || 2 * both >= either
    }
}

fn are_classes(values: &[f32]) -> bool {
    are_whole(values) && values.iter().all(|class| (-1.0..1e6).contains(class))
}

impl Layout {
    pub fn find(outputs: &Arrays) -> Option<Self> {
        let tables = || outputs.values().filter(|array| array.is_float).filter_map(Table::of);
        let apart = tables().filter_map(|boxes| Self::listed_apart(boxes, outputs));
        let scored = tables().filter_map(|boxes| Self::scored_apart(boxes, outputs));
        let dense = tables().filter(|table| table.rows > 0).flat_map(|table| {
            let ways =
                if table.width <= table.rows { [table, table.turned()] } else { [table.turned(), table] };
            ways.into_iter().filter_map(Self::dense)
        });
        let all = apart.chain(scored).chain(tables().filter_map(Self::listed)).chain(dense);
        all.min_by_key(|layout| !layout.is_likely)
    }

    pub fn outputs(&self) -> Vec<&str> {
        let columns = match &self.scores {
            Scores::PerClass { classes, .. } => vec![classes],
            Scores::Listed { score, class, .. } => vec![score, class],
        };
        let columns = [&self.boxes].into_iter().chain(columns).chain(&self.extras);
        let mut names: Vec<_> = columns.map(|columns| &*columns.output).chain(self.counted_in()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn scored_in(&self) -> &str {
        let (Scores::PerClass { classes: columns, .. } | Scores::Listed { score: columns, .. }) =
            &self.scores;
        &columns.output
    }

    /// The output that says how many of a list's rows are detections.
    pub fn counted_in(&self) -> Option<&str> {
        if let Scores::Listed { count, .. } = &self.scores { count.as_deref() } else { None }
    }

    pub fn has_extras(&self) -> bool {
        self.extras.iter().any(|columns| !columns.range.is_empty())
    }

    pub fn is_list(&self) -> bool {
        matches!(self.scores, Scores::Listed { .. })
    }

    /// YOLOv5 and v8 to 11: a box, class scores, and perhaps more, for each anchor.
    fn dense(table: Table) -> Option<Self> {
        let scores =
            4..(4..table.width).find(|at| !are_probabilities(&table.column(*at))).unwrap_or(table.width);
        if scores.is_empty() {
            return None;
        }
        let corners = table.has_corners(0)?;
        let objectness = table.has_objectness(&scores).then(|| table.columns(4..5));
        let strength = if objectness.is_some() { table.column(4) } else { table.best(scores.clone()) };
        let least_mean = (0..4).map(|column| mean(table.column(column))).fold(f32::MAX, f32::min);
        let is_background = quantile(strength, 0.5) < 0.1;
        let classes = table.columns(4 + usize::from(objectness.is_some())..scores.end);
        Some(Self {
            images: table.images,
            boxes: table.columns(0..4),
            corners,
            scores: Scores::PerClass { classes, objectness, activation: Activation::None },
            extras: vec![table.columns(scores.end..table.width)],
            is_likely: table.array.shape.len() == 3
                && table.rows >= 16
                && (least_mean > 32.0 || !are_whole(&table.array.values))
                && (least_mean > 2.0
                    || (least_mean > 0.02 && is_background && table.column(0).iter().any(|x| *x > 0.5))),
        })
    }

    /// End-to-end heads: a row for each detection.
    fn listed(table: Table) -> Option<Self> {
        // Where the box, the score and the class are, and the columns that are left.
        let orders = match table.width {
            0..6 => vec![],
            6 => vec![(0, 4, 5, 0..0), (0, 5, 4, 0..0), (2, 1, 0, 0..0)],
            7 => vec![(1, 6, 5, 0..1), (3, 2, 1, 0..1), (0, 4, 5, 6..7)],
            width => vec![(0, 4, 5, 6..width)],
        };
        orders.into_iter().find_map(|(first, score, class, rest)| {
            let (scores, corners) = (table.column(score), table.has_corners(first)?);
            let is_blank = table.array.values.iter().all(|value| *value == 0.0);
            let fits = are_probabilities(&scores)
                && (!are_whole(&scores) || is_blank || table.width == 6 && are_whole(&table.column(4)))
                && are_classes(&table.column(class))
                && (rest != (0..1) || are_classes(&table.column(0)))
                && (corners || table.width == 6);
            fits.then(|| Self {
                images: table.images,
                boxes: table.columns(first..first + 4),
                corners,
                scores: Scores::Listed {
                    score: table.columns(score..score + 1),
                    class: table.columns(class..class + 1),
                    count: None,
                },
                extras: vec![table.columns(rest)],
                is_likely: if is_blank { table.width == 6 && table.rows != 1 } else { !are_whole(&scores) },
            })
        })
    }

    /// EfficientNMS, torchvision and MMDeploy: boxes, scores and classes in outputs of their own.
    fn listed_apart(boxes: Table, outputs: &Arrays) -> Option<Self> {
        if !matches!(boxes.width, 4 | 5) {
            return None;
        }
        let is_count = |array: &&Array| {
            array.values.len() == boxes.images
                && are_whole(&array.values)
                && array.values.iter().all(|count| (0.0..=boxes.rows as f32).contains(count))
                && (array.is_named(&["num", "count"]) || (!array.is_float && boxes.rows > 1))
        };
        let count = outputs.values().find(is_count).map(|array| array.name);
        let mut rest: Vec<_> = (outputs.values().filter(|array| Some(array.name) != count))
            .filter_map(|array| boxes.beside(array))
            .collect();
        // In a blank picture all are zero, and only types and names tell classes from scores.
        rest.sort_by_key(|table| (table.array.is_float, !table.array.is_named(&["class", "label"])));
        let mut take = |test: fn(&[f32]) -> bool| {
            let place = rest.iter().position(|table| table.width == 1 && test(&table.array.values))?;
            Some(rest.remove(place).all())
        };
        // What lies beyond the count may be anything.
        let is_counted = |row: &usize| {
            count.is_none_or(|name| ((row % boxes.rows) as f32) < outputs[name].values[row / boxes.rows])
        };
        let class = take(are_classes)?;
        let score = match boxes.width {
            4 => take(are_probabilities)?,
            _ => are_probabilities(&boxes.column(4)).then(|| boxes.columns(4..5))?,
        };
        Some(Self {
            images: boxes.images,
            boxes: boxes.columns(0..4),
            corners: boxes.has_corners_in(0, (0..boxes.images * boxes.rows).filter(is_counted))?,
            scores: Scores::Listed { score, class, count: count.map(Into::into) },
            extras: rest.iter().map(Table::all).collect(),
            is_likely: true,
        })
    }

    /// DETR and its kin: boxes in one output, and each row's scores or logits in another.
    fn scored_apart(boxes: Table, outputs: &Arrays) -> Option<Self> {
        if boxes.width != 4 || boxes.rows == 0 || boxes.array.is_named(&["logit", "score"]) {
            return None;
        }
        let corners = boxes.has_corners(0)?;
        let beside = outputs.values().filter(|array| array.is_float && array.shape.len() <= 3);
        let is_named = |table: &Table| table.array.is_named(&["logit", "score", "conf", "class", "label"]);
        let scores = beside
            .filter_map(|array| boxes.beside(array))
            .min_by_key(|table| (!is_named(table), table.width))?;
        let last = scores.width - 1;
        let is_empty = |row: &[f32]| f32::from(largest(row.iter().copied()).0 == last && row[last] > 0.0);
        let activation = if are_probabilities(&scores.array.values) {
            Activation::None
        } else if last > 0 && mean(scores.array.values.chunks(scores.width).map(is_empty)) > 0.3 {
            Activation::Softmax
        } else {
            Activation::Sigmoid
        };
        Some(Self {
            images: boxes.images,
            boxes: boxes.all(),
            corners,
            scores: Scores::PerClass { classes: scores.all(), objectness: None, activation },
            extras: Vec::new(),
            is_likely: boxes.array.is_named(&["box"]) || (boxes.array.shape.len() >= 3 && boxes.rows >= 10),
        })
    }
}
