//! The options of a recipe.

mod keys;
