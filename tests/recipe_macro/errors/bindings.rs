use narrowcast::recipe;

fn main() {
    let double = 1.0_f64;
    recipe!(recipe r { format: e4m3, param epsilon = 0 }, epsilom = 1.0);
    recipe!(recipe r { format: e4m3, param epsilon = 0 }, epsilon = 1.0, epsilon = 2.0);
    recipe!(recipe r { format: e4m3, param epsilon = 0 }, epsilon);
    recipe!(recipe r { format: e4m3, let epsilon = 0 }, epsilon = 1.0);
    recipe!(recipe r { format: e4m3, param epsilon = 0 }, epsilon = double);
    recipe!(recipe r { format: e4m3, param pow2 = false }, pow2 = 1.0);
    recipe!(recipe r { format: e4m3, param group = 32, tile: [1, group] }, group = 0.5);
}
