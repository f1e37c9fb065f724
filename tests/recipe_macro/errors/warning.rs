#![deny(deprecated)]

fn main() {
    narrowcast::recipe!(recipe r { format: e4m3, scale: f32 = amax / 448, element: x / scale });
}
