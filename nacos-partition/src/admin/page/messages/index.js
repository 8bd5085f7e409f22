// Selects the messages by the first of the browser's languages that the page has.

import { english } from "./en.js";
import { chinese } from "./zh.js";

const preferred = navigator.languages.map((tag) => tag.split("-")[0]).find((code) => code === "en" || code === "zh");

export const language = preferred === "zh" ? "zh-CN" : "en";
export const text = preferred === "zh" ? chinese : english;
