//! The options of a recipe.
