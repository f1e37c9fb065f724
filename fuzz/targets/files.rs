//! See [`narrowcast_fuzz::files`].

#![no_main]

narrowcast_fuzz::libfuzzer_target!(files);
