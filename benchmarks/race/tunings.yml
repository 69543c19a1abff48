# The settings of TARDIS that were tried. Each `pipeline` is COBalD's, and is followed by TARDIS's pool.
#   pool_interval_s  how often that pool starts and ends drones; null is TARDIS as it ships, with 30 s
#   idle_exit        whether the pilot leaves by itself, as overlay's does; otherwise only TARDIS ends it
#   widest_only      whether to leave out the smaller machine type, where there are two
shipped:
  pool_interval_s: null
  idle_exit: false
  pipeline:
    - "!LinearController {low_utilisation: 0.5, high_allocation: 0.9, rate: 1, interval: 2}"
    - "!Limiter {minimum: 1}"
linear:
  pipeline:
    - "!LinearController {low_utilisation: 0.7, high_allocation: 0.9, rate: 1, interval: 2}"
    - "!Standardiser {minimum: 1, surplus: 8}"
step:
  widest_only: true
  pipeline:
    - "!LinearController {low_utilisation: 0.5, high_allocation: 0.95, rate: 2, interval: 2}"
    - "!Standardiser {minimum: 1, surplus: 4}"
double:
  widest_only: true
  pipeline:
    - "!RelativeSupplyController {low_utilisation: 0.6, high_allocation: 0.9, low_scale: 0.5, high_scale: 2, interval: 2}"
    - "!Limiter {minimum: 1}"
leap:
  idle_exit: false
  widest_only: true
  pipeline:
    - "!RelativeSupplyController {low_utilisation: 0.6, high_allocation: 0.9, low_scale: 0.5, high_scale: 8, interval: 2}"
    - "!Limiter {minimum: 1}"
tight:
  widest_only: true
  pipeline:
    - "!RelativeSupplyController {low_utilisation: 0.75, high_allocation: 0.95, low_scale: 0.7, high_scale: 1.25, interval: 2}"
    - "!Limiter {minimum: 1}"
