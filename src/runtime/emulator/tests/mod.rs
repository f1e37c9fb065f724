mod checks;
mod embedded;
mod groups;
mod placement;
