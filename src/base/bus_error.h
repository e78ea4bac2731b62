/* Touching a mapped file that has been cut short, or whose disk has failed, raises SIGBUS. */
#pragma once

/* From now on that ends the program with a message that names the file, and status 1. Nothing is computed from the
 * missing bytes, so nothing wrong is answered or stored. */
void bus_error_catch(void);
