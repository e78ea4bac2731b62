/* Divides the misses of a decode step's layer between the link and the CPU, so that both end together. Pure: it sees
 * only numbers. */
#pragma once

/* Running means of the seconds that one expert takes. Start them from any positive guess. */
struct miss_costs {
    double link, cpu;
};

/* Returns how many of the misses the link should take. `carry` starts at 0 and is passed from layer to layer: it is
 * how many experts the link has had fewer than an exact split would have given it. */
int miss_split_for_link(struct miss_costs costs, int misses, double *carry);

/* Updates one of the means. */
void miss_cost_observe(double *mean, double seconds, int experts);
