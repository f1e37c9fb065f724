//! See [`narrowcast_fuzz::recipes`].

#![no_main]

narrowcast_fuzz::libfuzzer_target!(recipes);
