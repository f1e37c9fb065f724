mod checks;
mod groups;
mod placement;
