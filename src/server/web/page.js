import { startChat } from "./chat.js";
import { startMonitor } from "./monitor.js";
import { startSettings } from "./settings.js";

startSettings();
startChat();
startMonitor();
