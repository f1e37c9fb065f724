//! See [`narrowcast_fuzz::gguf`].

#![no_main]

narrowcast_fuzz::libfuzzer_target!(gguf);
