#pragma once

#include "wave.h"

// Runs the wave until it ends, reaches a barrier or has had its turn. Returns how many instructions it ran.
u64 run_wave(Wave &wave);
