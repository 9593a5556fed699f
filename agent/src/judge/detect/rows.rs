//! One image's rows of a detector's outputs, whatever their layout.

use super::layout::{Activation, CONFIDENT, Columns, Layout, Scores};
use crate::base::Result;
use crate::judge::array::{Arrays, largest, softmax};

/// Ultralytics' defaults for non-maximum suppression.
const NMS_OVERLAP: f32 = 0.7;
const DETECTION_LIMIT: usize = 300;

/// Left, top, right and bottom.
#[derive(Clone, Copy, PartialEq)]
pub struct Bounds(pub [f32; 4]);

impl Bounds {
    fn area(self) -> f32 {
        let [left, top, right, bottom] = self.0;
        (right - left).max(0.0) * (bottom - top).max(0.0)
    }

    pub fn side(self) -> f32 {
        self.area().sqrt()
    }

    /// The intersection over union, once each edge of `other` is forgiven `slack`. Without that,
    /// rounding alone would part two small boxes.
    pub fn overlap(self, other: Self, slack: f32) -> f32 {
        let (a, mut b) = (self.0, other.0);
        for (edge, own) in b.iter_mut().zip(a) {
            *edge = if (*edge - own).abs() <= slack { own } else { *edge - slack.copysign(*edge - own) };
        }
        let shared = Self([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]).area();
        let overlap = shared / (self.area() + Self(b).area() - shared);
        if a == b { 1.0 } else { overlap.max(0.0) }
    }
}

/// A box with its best class.
pub struct Row {
    pub bounds: Bounds,
    pub class: i64,
    pub score: f32,
    /// Of every class; none in a list of detections.
    pub scores: Vec<f32>,
    pub extras: Vec<f32>,
}

impl Columns {
    pub fn count_rows(&self, outputs: &Arrays, images: usize) -> usize {
        outputs[&*self.output].values.len() / self.width / images
    }

    fn read(&self, outputs: &Arrays, images: usize, image: usize, row: usize) -> Vec<f32> {
        let (values, rows) = (&outputs[&*self.output].values, self.count_rows(outputs, images));
        let table = &values[image * rows * self.width..];
        let place = |column| if self.transposed { column * rows + row } else { row * self.width + column };
        self.range.clone().map(|column| table[place(column)]).collect()
    }
}

impl Activation {
    fn apply(self, values: Vec<f32>) -> Vec<f32> {
        match self {
            Self::None => values,
            Self::Sigmoid => values.into_iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect(),
            Self::Softmax => softmax(&values)[..values.len() - 1].to_vec(),
        }
    }
}

impl Layout {
    /// The rows that count: a list's padding is left out.
    pub fn rows(&self, outputs: &Arrays, image: usize) -> Result<Vec<Row>> {
        let mut count = self.boxes.count_rows(outputs, self.images);
        if let Scores::Listed { score, class, .. } = &self.scores {
            let mut columns = [score, class].into_iter().chain(&self.extras);
            if columns.any(|columns| columns.count_rows(outputs, self.images) != count) {
                fail!(WrongOutputs, "the outputs do not agree on the number of detections");
            }
            if let Some(stated) = self.counted_in().map(|name| outputs[name].values[image]) {
                if !(0.0..=count as f32).contains(&stated) {
                    fail!(WrongOutputs, "it counts {stated} detections, and has room for {count}");
                }
                count = stated as usize;
            }
        }
        let rows = (0..count).map(|row| self.row(&|columns| columns.read(outputs, self.images, image, row)));
        Ok(rows.filter(|row| !self.is_list() || row.score > 0.0).collect())
    }

    fn row(&self, read: &dyn Fn(&Columns) -> Vec<f32>) -> Row {
        let [a, b, c, d] = read(&self.boxes).try_into().unwrap_or([0.0; 4]);
        let bounds = Bounds(if self.corners {
            [a, b, c, d]
        } else {
            [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0]
        });
        let extras = self.extras.iter().flat_map(read).collect();
        match &self.scores {
            Scores::Listed { score, class, .. } => Row {
                bounds,
                class: read(class)[0].round() as i64,
                score: read(score)[0],
                scores: vec![],
                extras,
            },
            Scores::PerClass { classes, objectness, activation } => {
                let mut scores = activation.apply(read(classes));
                if let Some(objectness) = objectness.as_ref().map(|column| read(column)[0]) {
                    scores.iter_mut().for_each(|score| *score *= objectness);
                }
                let (class, score) = largest(scores.iter().copied());
                Row { bounds, class: class as i64, score, scores, extras }
            }
        }
    }

    /// The places of the rows that an app would report, best first.
    pub fn detections(&self, rows: &[Row]) -> Vec<usize> {
        let mut confident: Vec<_> = (0..rows.len()).filter(|place| rows[*place].score >= CONFIDENT).collect();
        confident.sort_by(|a, b| rows[*b].score.total_cmp(&rows[*a].score));
        if self.is_list() {
            confident.truncate(DETECTION_LIMIT);
            return confident;
        }
        let mut kept = Vec::<usize>::new();
        for place in confident {
            let row = &rows[place];
            let hides =
                |other: &Row| other.class == row.class && other.bounds.overlap(row.bounds, 0.0) > NMS_OVERLAP;
            if kept.len() < DETECTION_LIMIT && !kept.iter().any(|other| hides(&rows[*other])) {
                kept.push(place);
            }
        }
        kept
    }
}
